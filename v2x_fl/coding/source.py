"""The paper's model of a gradient: each device sees it plus its own Gaussian noise  [5]."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from v2x_fl.common.arrays import FloatArray
from v2x_fl.errors import UserError

_SMALLEST, _LARGEST = 1e-60, 1e60
_MOST_ENTRIES = 100_000_000


@dataclass(frozen=True)
class Source:
    """The Gaussian model of a gradient X, of which device k sees X + N_k.

    Its dimensions come in G groups, within which the variances are equal. Make one with `of`.

    Attributes:
        signal_var: (G,) σ_X², the variance of one dimension of the gradient.
        noise_var: (G, K) σ_k², that of each device's noise.
        dimensions: (G,) how many each group has.
    """

    signal_var: FloatArray
    noise_var: FloatArray
    dimensions: FloatArray

    @classmethod
    def of(
        cls,
        signal_var: ArrayLike,
        noise_var: ArrayLike,
        devices: int | None = None,
        dimensions: ArrayLike | None = None,
    ) -> Self:
        """A source from numbers or lists, checked and broadcast to (G, K).

        Args:
            signal_var: one number, or one for each group.
            noise_var: one number, one for each device, or a row of those for each group.
            devices: K. None is as many as `noise_var` has.
            dimensions: their number in all, or in each group. None is one a group.
        """
        signal, noise = _numbers("signal_var", signal_var, 1), _numbers("noise_var", noise_var, 2)
        counts = _numbers("dimensions", 1 if dimensions is None else dimensions, 1)
        shape = max(len(signal), len(noise), len(counts)), devices or noise.shape[1]
        if dimensions is not None and len(counts) == 1 < shape[0]:
            if counts[0] != shape[0]:
                raise UserError(
                    f"The variances describe {shape[0]} dimensions, not {counts[0]:g}. For groups "
                    "of equal dimensions, give `dimensions` as a list with the size of each."
                )
            counts = np.ones(1)
        if {len(signal), len(noise), len(counts)} - {1, shape[0]} or noise.shape[1] not in (
            1,
            shape[1],
        ):
            raise UserError(
                "The sizes disagree. signal_var takes one value, or one for each group of "
                "dimensions. noise_var takes one value, one for each of the devices, or a row of "
                "those for each group."
            )
        if shape[0] * shape[1] > _MOST_ENTRIES:
            raise UserError(f"Groups times devices must not exceed {_MOST_ENTRIES:,}.")
        for name, values, least in (
            ("signal_var", signal, 0),
            ("noise_var", noise, _SMALLEST),
            ("dimensions", counts, 1),
        ):
            if not least <= values.min() <= values.max() <= _LARGEST:
                raise UserError(f"{name} must lie between {least:g} and {_LARGEST:g}.")
        signal, counts = (np.broadcast_to(values, shape[:1]).copy() for values in (signal, counts))
        return cls(signal, np.broadcast_to(noise, shape), counts)

    @property
    def floors(self) -> FloatArray:
        """(G,) 1/Σ_k σ_k⁻²: one dimension's error if the server had every device's exact view."""
        return 1 / (1 / self.noise_var).sum(axis=1)

    @property
    def distortion_floor(self) -> float:
        """The total square error that the devices' own noise leaves at any rate."""
        return float(self.dimensions @ self.floors)

    def excess(self, distortion: float) -> float:
        """How far a total distortion lies above the floor. One at or under it is refused."""
        floor = self.distortion_floor
        if not distortion > floor * (1 + 1e-12):
            raise UserError(
                f"distortion={distortion:g} is at or under the floor of {floor:.10g}, which the "
                "devices' own noise leaves at any rate. Both are totals over the dimensions."
            )
        if not distortion <= floor * 1e9:
            raise UserError(f"distortion={distortion:g} is over 1e9 times the floor of {floor:g}.")
        return distortion - floor


def _numbers(name: str, values: ArrayLike, axes: int) -> FloatArray:
    with suppress(ValueError):  # ragged lists
        array = np.array(values, ndmin=axes, copy=None)
        if array.dtype.kind in "iuf" and array.ndim == axes and array.size:
            return array.astype(float, copy=False)
    rows = ", or a list of such lists of one length" if axes == 2 else ""
    raise UserError(f"{name} must be a number, or a list of numbers{rows}.")
