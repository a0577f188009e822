"""What the vehicles put on the analog link, and what they make of what comes back."""

from collections.abc import Callable
from typing import Annotated, Protocol

import numpy as np
from pydantic import Field

from v2x_fl.arrays import FloatArray
from v2x_fl.federated.interface import Round, Rows
from v2x_fl.federated.parameters import sizes_of
from v2x_fl.federated.updates import Changes, bound_drift, broadcast_model, reported_rms, rows_of
from v2x_fl.settings import Positive, Settings, Share
from v2x_fl.wireless.air import Air
from v2x_fl.wireless.transmission import Reception


class Superpose(Protocol):
    """Overwrites the parameters with what arrives."""

    def __call__(
        self,
        parameters: FloatArray,
        *,
        strict_power: bool = ...,
        server_listens: bool = ...,
        shrink_to_error: bool = ...,
    ) -> Reception: ...


# The senders' models, which may be overwritten → a new one for each vehicle that hears.
Payload = Callable[[FloatArray, Round, Air, Superpose], Rows]


class WholeModel(Settings):
    """The paper's: every parameter as it is, with one scale for all."""

    def __call__(self, models: FloatArray, this: Round, air: Air, superpose: Superpose) -> Rows:
        air.report(32)  # η_k
        air.broadcast(32)  # η
        reception = superpose(models)
        if air.relays:
            return reception.parameters
        assert reception.at_server is not None
        broadcast_model(reception.at_server, this, air)
        return [reception.at_server] * air.hearing.sum()


class Update(Settings):
    """Each vehicle's change since the last round, scaled tensor by tensor.

    A vehicle sends s_k = u_k + β (s_k − ŝ_k), its change u_k plus a share of how the last round's
    reception ŝ_k differed from what it sent then. The weighted sum of those differences is the
    link's error, so the fleet corrects that error although no vehicle knows it. Only (1 − β) of
    each round's noise stays in the model.

    One vehicle's residue is mostly how its data differs from the others', which cancels only in the
    sum over the whole fleet. So in a round that anyone misses, residues are kept and not sent.
    """

    feedback: Annotated[Share, Field(lt=1)] = 0.8  # β
    small_tensor_boost: Share = 0.5  # a tensor's power per value goes as its size^−boost
    max_drift: Positive | None = 0.05

    def __call__(self, models: FloatArray, this: Round, air: Air, superpose: Superpose) -> Rows:
        # In place throughout: a large fleet has no room for another copy of its models.
        changes = Changes(this, air)
        sent, carried = changes.since_reference(models), self._carried(this, air)
        for change, residue in zip(sent, carried, strict=False):
            residue += change
            if air.sending.all():
                change[:] = residue

        rms = reported_rms(sent, this, air)
        units = (rms * sizes_of(this.layout) ** (self.small_tensor_boost / 2)).astype(np.float32)
        air.report(32)  # η_k, at these scales
        air.broadcast(32)  # η
        for segment, unit in zip(this.layout, units, strict=True):
            sent[:, segment.span] /= unit or np.inf
        reception = superpose(sent, strict_power=True, server_listens=True, shrink_to_error=True)
        heard, at_server = reception.parameters, reception.at_server
        assert at_server is not None
        for segment, unit in zip(this.layout, units, strict=True):
            heard[:, segment.span] *= unit
            at_server[segment.span] *= unit

        for change, residue in zip(heard, carried, strict=False):
            residue -= change
        if carried:  # absent vehicles' too, or the sum would no longer cancel
            this.state["carried"] *= self.feedback
        changes.apply(air.sending, heard, at_server)
        return bound_drift(this, air, self.max_drift, rms, resync=not air.relays)

    def _carried(self, this: Round, air: Air) -> list[FloatArray]:
        """The senders' residues. None under sampling, where the whole fleet never sends."""
        if not air.relays:
            return []
        if "carried" not in this.state:
            this.state["carried"] = np.zeros_like(this.state["reference"])
        return rows_of(this.state["carried"], air.sending)
