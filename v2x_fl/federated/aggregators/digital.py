"""Aggregation over a digital link, to set beside UM-AirComp on the same channels."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from pydantic import Field, StrictBool

from v2x_fl.coding.uplink import RELATIVE_ERROR, deliver_mean
from v2x_fl.common.arrays import BoolArray, FloatArray
from v2x_fl.common.settings import Positive, PositiveCount, Real
from v2x_fl.federated.aggregators.over_the_link import OverTheLink
from v2x_fl.federated.downlink import DownlinkError, broadcast_changes
from v2x_fl.federated.interface import Round, Rows
from v2x_fl.federated.layout import Segment
from v2x_fl.federated.shared_model import PositiveShare, ServerSide, SharedModel
from v2x_fl.federated.updates import Changes, bound_drift, reported_rms
from v2x_fl.wireless.link_round import LinkRound

RelativeError = Annotated[Real, Field(ge=1e-4, le=100)]
_DOWNLINK_STEP = 0.5  # so the one broadcast adds a quarter of the uplink's error


class Float32(OverTheLink):
    """The usual digital baseline: whole models up, and their mean down, uncompressed."""

    def exchange(self, models: FloatArray, context: Round, link_round: LinkRound) -> Rows:
        """The senders' exact weighted mean, at 32 bits a value each way."""
        link_round.send_uplink_bits(32 * models.shape[1])
        link_round.broadcast(32 * models.shape[1])
        link_round.columns |= {"mse_predicted": 0.0, "mse_realised": 0.0}
        return [link_round.weights.astype(np.float32) @ models] * link_round.connected.sum()


class _Quantised(OverTheLink):
    relative_error: RelativeError = RELATIVE_ERROR
    modulo: StrictBool = True

    def _uplink(
        self, sent: FloatArray, layout: Sequence[Segment], context: Round, link_round: LinkRound
    ) -> tuple[FloatArray, FloatArray]:
        """The decoded mean of (senders, values) changes, and each tensor's rms."""
        weights, senders = link_round.weights, np.flatnonzero(link_round.sending).tolist()
        rngs = [context.rng("dither", vehicle) for vehicle in senders]
        mean, sent_rms = np.zeros(sent.shape[1], np.float32), reported_rms(sent, layout, link_round)
        (up_bytes, by_modulo), answer_bytes = np.zeros((2, len(sent))), 0
        for (_, _, span), rms in zip(layout, sent_rms, strict=True):
            if rms:
                steps = np.full(len(sent), rms * np.sqrt(12 * self.relative_error))
                up = deliver_mean(sent[:, span], weights, steps, rngs, self.modulo)
                mean[span], answer_bytes = up.estimate, answer_bytes + up.feedback_bytes
                up_bytes += up.uplink_bytes
                by_modulo += up.modulo_values
        _bill_turns(link_round, 8 * up_bytes, 8 * answer_bytes, by_modulo > 0)
        link_round.columns["modulo_share"] = by_modulo / len(mean)
        return mean, sent_rms


class Digital(_Quantised):
    """Compressed digital aggregation: quantised, entropy-coded changes up, and their mean down.

    Bits travel over the same channels that UM-AirComp would use.

    Attributes:
        relative_error: each vehicle's quantisation error, over the tensor's mean square change.
        modulo: code a tensor against what the server has from other vehicles, where that pays.
        max_drift: how far missed rounds may take a vehicle's model from the server's, as a ratio of
            rms values, before the server sends its own. None is no limit.
        patience: the most rounds' worth of change that a returning vehicle sends. None is all.
    """

    max_drift: Positive | None = 0.05
    patience: PositiveCount | None = 4

    def exchange(self, models: FloatArray, context: Round, link_round: LinkRound) -> Rows:
        """Code each tensor's changes to real bytes, and add their decoded mean to each model."""
        changes = Changes(context, link_round, self.patience)
        sent, weights = changes.since_reference(models), link_round.weights
        received, sent_rms = self._uplink(sent, context.layout, context, link_round)
        rngs, error, moving = [context.rng("downlink dither")], 0.0, 0
        for (_, _, span), rms in zip(context.layout, sent_rms, strict=True):
            if rms:
                up_step = np.full(1, rms * np.sqrt(12 * self.relative_error))
                step = _DOWNLINK_STEP * np.linalg.norm(weights) * up_step
                down = deliver_mean(received[None, span], np.ones(1), step, rngs)
                received[span] = down.estimate
                link_round.broadcast(8 * down.uplink_bytes[0])
                miss = (down.estimate - weights.astype(np.float32) @ sent[:, span]) / rms
                error, moving = error + np.square(miss).sum(), moving + len(miss)
        changes.apply(link_round.connected, [received] * link_round.connected.sum(), received)
        link_round.columns |= {
            "mse_predicted": self.relative_error * (weights @ weights) * (1 + _DOWNLINK_STEP**2),
            "mse_realised": error / max(moving, 1),
        }
        # Only a missed round sets a vehicle apart.
        return bound_drift(
            context, link_round, self.max_drift if link_round.can_miss else None, sent_rms
        )


class MaskedDigital(ServerSide, _Quantised):
    """The uplink of `Digital`, with the mask, step and downlink of `payload=masked`.

    Attributes:
        relative_error: each vehicle's quantisation error, over the tensor's mean square change.
        modulo: code a tensor against what the server has from other vehicles, where that pays.
        share: of the trained values, rounded up to whole top-level modules.
        downlink_error: the broadcast's rounding error, over the mean square of the change.
    """

    relative_error: RelativeError = 0.1
    modulo: StrictBool = False
    share: PositiveShare = 0.2
    downlink_error: DownlinkError = 0.1

    def exchange(self, models: FloatArray, context: Round, link_round: LinkRound) -> Rows:
        """Code the mask's changes to real bytes, and broadcast the server's model."""
        shared = SharedModel(models, context, link_round, self, self.share)
        mean, _ = self._uplink(shared.changes, shared.layout, context, link_round)
        shared.note_error(mean)
        shared.step(mean)
        broadcast_changes(context, link_round, shared.missed, self.downlink_error)
        return shared.models()


def _bill_turns(
    link_round: LinkRound, bits: FloatArray, answer_bits: int, used_modulo: BoolArray
) -> None:
    """Under the modulo code a sender waits for answers, and each is a change of direction.

    One follows its first values, and another its blocks. All tensors share them.
    """
    if not answer_bits:
        return link_round.send_uplink_bits(bits)
    rows = np.arange(len(bits))
    answers = (rows != link_round.weights.argmax()) + used_modulo.astype(int)
    for row, vehicle in enumerate(np.flatnonzero(link_round.sending)):
        for part in range(answers[row] + 1):
            if part:
                to = np.arange(len(link_round.sending)) == vehicle
                link_round.broadcast(answer_bits / answers.sum(), to, control=True)
            link_round.send_uplink_bits(bits * (rows == row) / (answers[row] + 1))
