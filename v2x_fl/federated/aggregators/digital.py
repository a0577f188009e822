"""Aggregation over a digital link, to set beside UM-AirComp on the same channels."""

from typing import Annotated

import numpy as np
from pydantic import Field, StrictBool

from v2x_fl.coding.uplink import RELATIVE_ERROR, deliver_mean
from v2x_fl.common.arrays import FloatArray
from v2x_fl.common.settings import Positive, PositiveCount, Real
from v2x_fl.federated.aggregators.over_the_link import OverTheLink
from v2x_fl.federated.interface import Round, Rows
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


class Digital(OverTheLink):
    """Compressed digital aggregation: quantised, entropy-coded changes up, and their mean down.

    Bits travel over the same channels that UM-AirComp would use.

    Attributes:
        relative_error: each vehicle's quantisation error, over the tensor's mean square change.
        modulo: code a tensor against what the server has from other vehicles, where that pays.
        max_drift: how far missed rounds may take a vehicle's model from the server's, as a ratio of
            rms values, before the server sends its own. None is no limit.
        patience: the most rounds' worth of change that a returning vehicle sends. None is all.
    """

    relative_error: RelativeError = RELATIVE_ERROR
    modulo: StrictBool = True
    max_drift: Positive | None = 0.05
    patience: PositiveCount | None = 4

    def exchange(self, models: FloatArray, context: Round, link_round: LinkRound) -> Rows:
        """Code each tensor's changes to real bytes, and add their decoded mean to each model."""
        changes = Changes(context, link_round, self.patience)
        sent, weights = changes.since_reference(models), link_round.weights
        rngs = [
            context.rng("dither", vehicle)
            for vehicle in np.flatnonzero(link_round.sending).tolist()
        ]
        downlink_rng = context.rng("downlink dither")
        received, by_modulo = np.zeros(sent.shape[1], np.float32), np.zeros(len(sent))
        sent_rms, error, moving = reported_rms(sent, context, link_round), 0.0, 0
        up_bytes, down_bytes = np.zeros(len(sent)), 0.0
        for (_, _, span), rms in zip(context.layout, sent_rms, strict=True):
            if rms == 0:
                continue
            steps = np.full(len(sent), rms * np.sqrt(12 * self.relative_error))
            up = deliver_mean(sent[:, span], weights, steps, rngs, self.modulo)
            down_step = _DOWNLINK_STEP * np.linalg.norm(weights) * steps[:1]
            down = deliver_mean(up.estimate[None], np.ones(1), down_step, [downlink_rng])
            received[span], by_modulo = down.estimate, by_modulo + up.modulo_values
            up_bytes += up.uplink_bytes
            down_bytes += up.feedback_bytes + down.uplink_bytes[0]
            miss = (down.estimate - weights.astype(np.float32) @ sent[:, span]) / rms
            error, moving = error + np.square(miss).sum(), moving + len(miss)
        link_round.send_uplink_bits(8 * up_bytes)
        link_round.broadcast(8 * down_bytes)
        changes.apply(link_round.connected, [received] * link_round.connected.sum(), received)
        link_round.columns |= {
            "mse_predicted": self.relative_error * (weights @ weights) * (1 + _DOWNLINK_STEP**2),
            "mse_realised": error / max(moving, 1),
            "modulo_share": by_modulo / len(received),
        }
        # Only a missed round sets a vehicle apart.
        return bound_drift(
            context, link_round, self.max_drift if link_round.can_miss else None, sent_rms
        )
