"""A round in which the server alone learns the mean change, and then tells the vehicles in bits."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from pydantic import Field

from v2x_fl.common.arrays import BoolArray, FloatArray
from v2x_fl.common.settings import Positive, PositiveCount, Settings, Share
from v2x_fl.errors import UserError
from v2x_fl.federated.interface import Round, Rows
from v2x_fl.federated.layout import Segment, packed, sizes_of
from v2x_fl.federated.updates import Changes
from v2x_fl.wireless.link_round import LinkRound
from v2x_fl.wireless.transmission import energy

Step = Annotated[Positive, Field(le=100)]
PositiveShare = Annotated[Share, Field(gt=0)]


class ServerSide(Settings):
    """The options of a scheme that uses a `SharedModel`.

    Attributes:
        step: the server's step size on the mean change. It goes evenly from this, in the first
            round, to 1 in the last, so that the run does not end on an overshoot.
        patience: the most rounds' worth of change that a returning vehicle sends. None is all.
    """

    step: Step = 1.0
    patience: PositiveCount | None = 4


class SharedModel:
    """The server's model and the vehicles' copies of it, during one round.

    Only the tensors in a mask travel, and each vehicle keeps the others as its own. A batch norm's
    statistics are never in it: a vehicle measures them anew as it trains, and they change so much
    that they would set the scale for all. But where vehicles are sampled some do not train. Then
    the mask is every trained tensor, and the statistics are averaged as float32.

    Args:
        models: (senders, parameters).
        share: the mask is the model's last top-level modules, as few as hold this share of it.

    Attributes:
        layout: the tensors of the mask, with their places in `changes`.
        changes: (senders, values in the mask) since each one's copy.
        mask: (parameters,).
        missed: (vehicles,) the broadcasts that each has missed in a row.
    """

    def __init__(
        self,
        models: FloatArray,
        context: Round,
        link_round: LinkRound,
        options: ServerSide,
        share: float = 1.0,
    ) -> None:
        self._context, self._link_round = context, link_round
        chosen = _last_modules(context.layout, 1.0 if context.is_sampled else share)
        self.layout = packed(
            [own for own, is_in in zip(context.layout, chosen, strict=True) if is_in]
        )
        self.mask: BoolArray = np.repeat(chosen, sizes_of(context.layout))
        self._kept = models.compress(~self.mask, axis=1)
        self._account = Changes(context, link_round, options.patience)
        all_changes = self._account.since_reference(models)
        self.changes = all_changes.compress(self.mask, axis=1)
        self.missed = self._account.missed
        trained = (span for _, kind, span in context.layout if kind == "parameter")
        if not self.changes.any() and any(all_changes[:, span].any() for span in trained):
            raise UserError(
                f"Nothing would be sent: the model's last modules, from {self.layout[0].name} on, "
                "are frozen. Raise `share`."
            )
        # A mask that has just grown brings many rounds' change, and a larger step would overshoot.
        has_grown = context.state.pop("is masked", None) is not None and context.is_sampled
        if share < 1 and not context.is_sampled:
            context.state["is masked"] = np.ones(1)
        first_step = 1 if context.is_algorithms or has_grown else options.step
        schedule = [1, context.rounds or np.inf], [first_step, 1]
        self._step = np.float32(np.interp(context.index, *schedule))
        if context.is_sampled:
            link_round.send_uplink_bits(32 * self._kept.shape[1])

    def reported_moving(self) -> BoolArray:
        """(values,) false in tensors that nobody has changed, which noise must not reach.

        Each sender reports its scale, and a bit for each tensor. The server answers alike.
        """
        self._link_round.send_uplink_bits(32 + len(self.layout), control=True)
        self._link_round.broadcast(32 + len(self.layout), control=True)
        moving = [self.changes[:, span].any() for _, _, span in self.layout]
        return np.repeat(moving, sizes_of(self.layout))

    def note_error(self, estimate: FloatArray) -> None:
        """Log how far the server's estimate is from the mean of `changes`."""
        miss = estimate - self._link_round.weights.astype(np.float32) @ self.changes
        error = energy(miss[None])[0] / (energy(self.changes).mean() or 1)
        self._link_round.columns["mse_realised"] = error

    def step(self, mean_change: FloatArray) -> None:
        """Move the server's model by its estimate, (values,)."""
        change = np.zeros(len(self.mask), np.float32)
        change[self.mask] = self._step * mean_change
        self._account.apply_at_server(change)

    def models(self) -> Rows:
        """Each connected vehicle's model, once its copy is up to date."""
        link_round, kept = self._link_round, self._kept
        models = self._context.state["reference"][link_round.connected]
        if self._context.is_sampled:
            link_round.broadcast(32 * kept.shape[1])
            kept = link_round.weights @ kept
        models[:, ~self.mask] = kept
        return models


def _last_modules(layout: Sequence[Segment], share: float) -> BoolArray:
    """(tensors,) true for the trained ones of the last top-level modules that hold this share."""
    sizes = sizes_of(layout) * [segment.kind == "parameter" for segment in layout]
    modules = np.array([segment.name.partition(".")[0] for segment in layout])
    is_needed = sizes.sum() - sizes.cumsum() < share * sizes.sum()
    return (sizes > 0) & np.isin(modules, modules[is_needed])
