"""Aggregation over the air."""

from v2x_fl.common.arrays import FloatArray
from v2x_fl.federated.aggregators.over_the_link import OverTheLink
from v2x_fl.federated.interface import Round, Rows
from v2x_fl.federated.payloads import Payload, Update, superpose_with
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
        superpose = superpose_with(self.solver, context, link_round)
        return self.payload(models, context, link_round, superpose)
