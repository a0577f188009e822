"""Two published compressors, whose vehicles send one after another. See docs/baselines.md."""

import math
from typing import Annotated

import numpy as np
from pydantic import Field

from v2x_fl.coding.compressors import qsgd, top_k
from v2x_fl.common.arrays import FloatArray
from v2x_fl.common.settings import PositiveCount
from v2x_fl.federated.aggregators.over_the_link import OverTheLink
from v2x_fl.federated.downlink import (
    DownlinkError,
    broadcast_changes,
    broadcast_message,
    last_broadcast,
)
from v2x_fl.federated.interface import Round, Rows
from v2x_fl.federated.shared_model import PositiveShare, ServerSide, SharedModel
from v2x_fl.federated.updates import rows_of
from v2x_fl.wireless.link_round import LinkRound


class Qsgd(ServerSide, OverTheLink):
    """QSGD (Alistarh, Grubic, Li, Tomioka and Vojnovic, 2017): unbiased rounding, entropy-coded.

    Attributes:
        levels: s, between 0 and a bucket's norm.
        bucket: d, the values in a row that share a norm.
        downlink_error: the broadcast's rounding error, over the mean square of the change.
    """

    levels: Annotated[PositiveCount, Field(le=10_000)] = 16
    bucket: PositiveCount = 512
    downlink_error: DownlinkError = 0.1

    def exchange(self, models: FloatArray, context: Round, link_round: LinkRound) -> Rows:
        """Decode each sender's change, and broadcast the server's model."""
        shared = SharedModel(models, context, link_round, self)
        mean, bits = np.zeros_like(shared.changes[0]), []
        for row, vehicle in enumerate(np.flatnonzero(link_round.sending).tolist()):
            rng = context.rng("rounding", vehicle)
            decoded, length = qsgd(shared.changes[row], self.levels, self.bucket, rng)
            mean += np.float32(link_round.weights[row]) * decoded
            bits.append(length)
        link_round.send_uplink_bits(np.array(bits))
        shared.note_error(mean)
        shared.step(mean)
        broadcast_changes(context, link_round, shared.missed, self.downlink_error)
        return shared.models()


class TopK(ServerSide, OverTheLink):
    """Sparsified SGD with memory (Stich, Cordonnier and Jaggi, 2018).

    Each vehicle sends the largest values of its change plus its memory, and remembers the rest.
    The server does the same with what the vehicles' copies lack of its model.

    Attributes:
        share: of the trained values, that a vehicle sends.
        downlink_share: the same of the server. None is the senders' shares together, up to a half.
        downlink_error: if given, the server broadcasts every value instead, as under `Qsgd`.
        value_bits: of each value, with its sign, before entropy coding. The memory keeps the rest.
    """

    share: PositiveShare = 0.1
    downlink_share: PositiveShare | None = None
    downlink_error: DownlinkError | None = None
    value_bits: Annotated[PositiveCount, Field(le=8)] = 2

    def exchange(self, models: FloatArray, context: Round, link_round: LinkRound) -> Rows:
        """Decode each sender's largest values, and broadcast the largest of the server's."""
        shared, state = SharedModel(models, context, link_round, self), context.state
        mean, bits = np.zeros_like(shared.changes[0]), []
        if "memory" not in state:
            state["memory"] = np.zeros((len(context.vehicles), len(mean)), np.float32)
        memories = rows_of(state["memory"], link_round.sending)
        for total, memory, weight in zip(shared.changes, memories, link_round.weights, strict=True):
            total += memory
            decoded, length = self._largest(total, self.share)
            # What is left of an algorithm's whole vector is in its next change already.
            if context.is_sampled or not context.is_algorithms:
                memory[:] = total - decoded
            mean += np.float32(weight) * decoded
            bits.append(length)
        link_round.send_uplink_bits(np.array(bits))
        shared.note_error(mean)
        shared.step(mean)
        if self.downlink_error:
            broadcast_changes(context, link_round, shared.missed, self.downlink_error)
            return shared.models()
        common, length = state["server"], 0
        if link_round.link.downlink != "ideal":
            share = self.downlink_share or max(min(len(bits) * self.share, 0.5), self.share)
            common = last_broadcast(context).copy()
            decoded, length = self._largest((state["server"] - common)[shared.mask], share)
            common[shared.mask] += decoded
        broadcast_message(context, link_round, common, length)
        return shared.models()

    def _largest(self, values: FloatArray, share: float) -> tuple[FloatArray, int]:
        return top_k(values, math.ceil(share * len(values)), self.value_bits)
