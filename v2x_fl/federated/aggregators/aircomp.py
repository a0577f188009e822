"""Aggregation over the air."""

from functools import partial

from v2x_fl.common.arrays import FloatArray
from v2x_fl.federated.aggregators.over_the_link import OverTheLink
from v2x_fl.federated.interface import Round, Rows
from v2x_fl.federated.payloads import Payload, Update
from v2x_fl.wireless.link import Solver
from v2x_fl.wireless.link_round import LinkRound
from v2x_fl.wireless.solvers.agp import Agp


class AirComp(OverTheLink):
    """UM-AirComp: the vehicles send analog values at once, and their signals add in the air.

    Attributes:
        solver: designs the beamforming for each round's channels.
        payload: chooses what is sent, such as whole models or their changes.
    """

    solver: Solver = Agp()
    payload: Payload = Update()

    def exchange(self, models: FloatArray, context: Round, link_round: LinkRound) -> Rows:
        """Send the payload over the analog link, with this solver's design."""
        # Made once, so that a payload that sends twice meets new noise.
        rngs = context.rng("solver"), context.rng("noise")
        superpose = partial(link_round.superpose, solver=self.solver, rngs=rngs)
        return self.payload(models, context, link_round, superpose)
