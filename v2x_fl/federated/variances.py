"""A record of how the vehicles' local updates agree and differ, tensor by tensor."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from v2x_fl.coding.statistics import DIAGNOSTICS, NOISE_PREFIX, VARIANCES_FILE, fit
from v2x_fl.common.arrays import FloatArray, IntArray
from v2x_fl.common.files import write_csv
from v2x_fl.federated.layout import Segment

_MOST_VALUES = 4096  # of a tensor; more are sampled at random


class Variances:
    """The signal and noise variances of each round's updates, for variances.csv and `rate`."""

    def __init__(self, layout: Sequence[Segment], vehicles: Sequence[str]) -> None:
        self._tensors = [segment for segment in layout if segment.kind == "parameter"]
        self._vehicles = vehicles
        # Round, tensor, signal variance, the diagnostics, and each vehicle's noise variance.
        self.rows: list[FloatArray] = []

    def sample(self, rng: np.random.Generator) -> list[IntArray]:
        """For each tensor, up to 4,096 indices into the model's vector to estimate from."""
        return [
            rng.integers(span.start, span.stop, _MOST_VALUES)
            if span.stop - span.start > _MOST_VALUES
            else np.arange(span.start, span.stop)
            for _, _, span in self._tensors
        ]

    def add(
        self, round_index: int, sample: list[IntArray], vehicles: list[int], updates: FloatArray
    ) -> None:
        """Fit the Gaussian model to one round's updates. A lone vehicle adds nothing.

        Args:
            sample: as `sample` returned it.
            vehicles: the numbers of those that trained.
            updates: (vehicles, indices) their changes at the sample's indices.
        """
        if len(updates) == 1:
            return
        ends = np.cumsum([len(places) for places in sample])
        noise_var = np.full(len(self._vehicles), np.nan)
        for tensor, values in enumerate(np.split(updates, ends[:-1], axis=1)):
            signal_var, noise_var[vehicles], *diagnostics = fit(values)
            self.rows.append(np.array([round_index, tensor, signal_var, *diagnostics, *noise_var]))

    def write(self, folder: Path) -> None:
        """Write variances.csv into this folder, if any round was fitted."""
        measured = ["signal_var", *DIAGNOSTICS, *(NOISE_PREFIX + name for name in self._vehicles)]

        def cells(row: FloatArray) -> dict[str, object]:
            name, _, span = self._tensors[int(row[1])]
            figures = (f"{value:.6g}" for value in row[2:])
            return {"round": int(row[0]), "tensor": name, "size": span.stop - span.start} | {
                key: None if text == "nan" else float(text)
                for key, text in zip(measured, figures, strict=True)
            }

        if self.rows:
            columns = ["round", "tensor", "size", *measured]
            write_csv(folder / VARIANCES_FILE, columns, map(cells, self.rows))
