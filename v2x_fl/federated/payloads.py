"""What the vehicles put on the analog link, and what they make of what comes back."""

from collections.abc import Callable
from typing import Annotated, Protocol

import numpy as np
from pydantic import Field

from v2x_fl.arrays import FloatArray
from v2x_fl.federated.interface import Round
from v2x_fl.federated.parameters import sizes_of
from v2x_fl.federated.updates import Changes, bound_drift, reported_rms
from v2x_fl.settings import Positive, Settings, Share
from v2x_fl.wireless.air import Air
from v2x_fl.wireless.transmission import Reception


class Superpose(Protocol):
    def __call__(
        self, parameters: FloatArray, *, strict_power: bool = ..., server_listens: bool = ...
    ) -> Reception: ...


# The models of the vehicles that are present → their new ones.
Payload = Callable[[FloatArray, Round, Air, Superpose], FloatArray]


class WholeModel(Settings):
    """The paper's: every parameter as it is, with one scale for all."""

    def __call__(
        self, models: FloatArray, this: Round, air: Air, superpose: Superpose
    ) -> FloatArray:
        air.report(32)  # η_k
        air.broadcast(32)  # η
        return superpose(models).parameters


class Update(Settings):
    """Each vehicle's change since the last round, scaled tensor by tensor.

    A vehicle sends s_k = u_k + β (s_k − ŝ_k), its change u_k plus a share of how the last round's
    reception ŝ_k differed from what it sent then. The weighted sum of those differences is the
    link's error, so the fleet corrects that error although no vehicle knows it. Only (1 − β) of
    each round's noise stays in the model.
    """

    feedback: Annotated[Share, Field(lt=1)] = 0.8  # β
    small_tensor_boost: Share = 0.5  # a tensor's power per value goes as its size^−boost
    max_drift: Positive | None = 0.05

    def __call__(
        self, models: FloatArray, this: Round, air: Air, superpose: Superpose
    ) -> FloatArray:
        changes = Changes(this, air.present)
        if "carried" not in this.state:
            this.state["carried"] = np.zeros_like(this.state["reference"])
        sent = changes.since_reference(models)
        sent += this.state["carried"][air.present]

        sizes, rms = sizes_of(this.layout), reported_rms(sent, this, air)
        unit = rms * sizes ** (self.small_tensor_boost / 2)
        air.report(32)  # η_k, at these scales
        air.broadcast(32)  # η
        units = np.repeat(unit.astype(np.float32), sizes)
        symbols = np.divide(sent, units, out=np.zeros_like(sent), where=units > 0)
        reception = superpose(symbols, strict_power=True, server_listens=True)
        assert reception.at_server is not None

        heard = reception.parameters * units
        this.state["carried"][air.present] = self.feedback * (sent - heard)
        changes.apply(heard, reception.at_server * units)
        return bound_drift(this, air, self.max_drift, rms)
