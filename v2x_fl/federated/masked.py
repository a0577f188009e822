"""The payload that sends only part of the model, and the analog sum that only the server hears."""

from collections.abc import Callable
from typing import Annotated

import numpy as np
from pydantic import Field

from v2x_fl.common.arrays import FloatArray
from v2x_fl.common.settings import PositiveCount, Share
from v2x_fl.federated.downlink import DownlinkError, broadcast_changes
from v2x_fl.federated.interface import Round, Rows
from v2x_fl.federated.layout import sizes_of
from v2x_fl.federated.payloads import Superpose, TwoStepPayload
from v2x_fl.federated.shared_model import PositiveShare, ServerSide, SharedModel, Step
from v2x_fl.wireless.link_round import LinkRound
from v2x_fl.wireless.transmission import energy

Repeats = Annotated[PositiveCount, Field(le=1000)]


class Masked(ServerSide, TwoStepPayload):
    """The payload of the model's last modules. Each vehicle keeps the earlier ones as its own.

    The mask follows from the layout alone, so it takes no indices, and nobody can mishear it.
    The server reads the sum by the unbiased receiver, and broadcasts bits.

    Attributes:
        share: of the trained values, rounded up to whole top-level modules.
        repeats: times that each value is sent. They trade airtime for power.
        small_tensor_boost: a tensor's values get power as its size to the power of minus this.
        downlink_error: the broadcast's rounding error, over the mean square of the change.
    """

    share: PositiveShare = 0.2
    step: Step = 1.5
    repeats: Repeats = 1
    small_tensor_boost: Share = 0.25
    downlink_error: DownlinkError = 0.1

    def uplink(
        self, models: FloatArray, context: Round, link_round: LinkRound, superpose: Superpose
    ) -> Callable[[], Rows]:
        """Send the mask's changes, and take the server's step."""
        shared = SharedModel(models, context, link_round, self, self.share)
        sizes = sizes_of(shared.layout)
        units = np.repeat(sizes ** (self.small_tensor_boost / 2), sizes).astype(np.float32)
        mean = sum_in_the_air(shared.changes / units, shared, superpose, link_round, self.repeats)
        shared.step(mean * units)

        def downlink() -> Rows:
            broadcast_changes(context, link_round, shared.missed, self.downlink_error)
            return shared.models()

        return downlink


def sum_in_the_air(
    values: FloatArray,
    shared: SharedModel,
    superpose: Superpose,
    link_round: LinkRound,
    repeats: int,
) -> FloatArray:
    """The server's unbiased estimate of the weighted mean of values, shaped as `shared.changes`.

    They go at one scale, under which no vehicle passes its power limit.
    """
    estimate, moving = np.zeros(values.shape[1], np.float32), shared.reported_moving()
    if not moving.any():
        return estimate
    mean = link_round.weights.astype(np.float32) @ (values := values.compress(moving, axis=1))
    heard = superpose(np.tile(values, repeats), strict_power=True, server_only=True).at_server
    assert heard is not None
    estimate[moving] = (copies := heard.reshape(repeats, -1)).mean(axis=0)
    # The link's errors are those of a single copy.
    left = energy((estimate[moving] - mean)[None])[0] / (energy(copies - mean).mean() or 1)
    link_round.columns["mse_realised"] *= left
    noise = link_round.columns["mse_predicted"] - link_round.misfit
    link_round.columns["mse_predicted"] = link_round.misfit + noise / repeats
    return estimate
