"""Three published schemes that add in the air. docs/baselines.md says what had to be adapted."""

from functools import partial
from typing import Annotated

import numpy as np
from pydantic import Field

from v2x_fl.common.arrays import FloatArray
from v2x_fl.common.settings import Positive
from v2x_fl.federated.aggregators.over_the_link import OverTheLink
from v2x_fl.federated.downlink import DownlinkError, broadcast_changes, broadcast_message
from v2x_fl.federated.interface import Round, Rows
from v2x_fl.federated.masked import Repeats, sum_in_the_air
from v2x_fl.federated.payloads import Superpose, superpose_with
from v2x_fl.federated.shared_model import ServerSide, SharedModel
from v2x_fl.wireless.link import Solver
from v2x_fl.wireless.link_round import LinkRound
from v2x_fl.wireless.solvers.agp import Agp

Cutoff = Annotated[Positive, Field(ge=1e-4, le=3)]


class _OverTheAir(ServerSide, OverTheLink):
    solver: Solver = Agp()
    repeats: Repeats = 1

    def _superpose(self, context: Round, link_round: LinkRound) -> Superpose:
        return superpose_with(self.solver, context, link_round)


class Cotaf(_OverTheAir):
    """COTAF (Sery, Shlezinger, Cohen and Eldar, 2021).

    Changes go at one scale a round, which the largest sets, through channel inversion to an
    unbiased receiver.

    Attributes:
        solver: gives the beam, and on a flat channel the powers. AGP's invert the channels.
        repeats: times that each value is sent. The paper sends it once.
        downlink_error: the broadcast's rounding error, over the mean square of the change.
    """

    downlink_error: DownlinkError = 0.1

    def exchange(self, models: FloatArray, context: Round, link_round: LinkRound) -> Rows:
        """Sum the changes in the air, and broadcast the server's model."""
        shared = SharedModel(models, context, link_round, self)
        superpose = self._superpose(context, link_round)
        shared.step(sum_in_the_air(shared.changes, shared, superpose, link_round, self.repeats))
        broadcast_changes(context, link_round, shared.missed, self.downlink_error)
        return shared.models()


class Baa(Cotaf):
    """Broadband analog aggregation (Zhu, Wang and Huang, 2020), of changes.

    Each vehicle inverts its channel on each subcarrier, and is silent where that has faded.

    Attributes:
        cutoff: g. A vehicle is silent where |z|² is under this share of its mean.
    """

    cutoff: Cutoff = 0.02

    def _superpose(self, context: Round, link_round: LinkRound) -> Superpose:
        return partial(super()._superpose(context, link_round), cutoff=self.cutoff)


class Obda(_OverTheAir):
    """One-bit broadband digital aggregation (Zhu, Du, Gündüz and Huang, 2021).

    The changes' signs go as 4-QAM, under truncated inversion. The server takes the sign of their
    noisy sum, a majority vote, and broadcasts it at a bit a value.

    Attributes:
        cutoff: g. A vehicle is silent where |z|² is under this share of its mean.
        vote_size: how far a vote moves a value, over the mean size of the senders' changes. So it
            follows the learning rate's schedule.
    """

    cutoff: Cutoff = 0.02
    vote_size: Annotated[Positive, Field(le=100)] = 1.4

    def exchange(self, models: FloatArray, context: Round, link_round: LinkRound) -> Rows:
        """Vote in the air on each value's direction, and move every copy by the result."""
        shared, weights = SharedModel(models, context, link_round, self), link_round.weights
        signs = np.sign(shared.changes)
        superpose = partial(self._superpose(context, link_round), cutoff=self.cutoff)
        votes = np.sign(sum_in_the_air(signs, shared, superpose, link_round, self.repeats))
        count = int(np.count_nonzero(votes))
        # Each sender's report of its scale is its mean size.
        mean_size = weights @ np.abs(shared.changes).sum(axis=1) / (count or 1)
        shared.step(np.float32(self.vote_size * mean_size) * votes)
        broadcast_message(context, link_round, context.state["server"], 32 + count)
        return shared.models()

    def _link_weights(self, context: Round) -> FloatArray:
        """One vote each."""
        return (context.weights > 0) / np.count_nonzero(context.weights)
