"""`v2x-fl rate`"""

import zipfile
import zlib
from dataclasses import asdict
from typing import Annotated, Any

import numpy as np
from pydantic import Field, FilePath

from v2x_fl.cli.command import Command, Folder
from v2x_fl.coding.accuracy import Convex, NonConvex, cheapest_plan, rounds_needed
from v2x_fl.coding.region import corner_bits, shortfall_bits
from v2x_fl.coding.source import Source
from v2x_fl.coding.sum_rate import least_sum_rate
from v2x_fl.errors import UserError
from v2x_fl.files import dump_record, write_whole
from v2x_fl.report.tables import print_rows
from v2x_fl.settings import Count, NonNegative, Positive, Real

_Whole = Annotated[int, Field(ge=1, le=10**15)]  # not strict, so that 1e6 will do
_SOURCE = ("signal_var", "noise_var", "devices", "dimensions")
_GOAL = ("smoothness", "radius", "loss_gap", "max_rounds")


class Rate(Command):
    signal_var: Any  # Source checks these two
    noise_var: Any
    variances: FilePath | None
    devices: _Whole | None
    dimensions: _Whole | tuple[_Whole, ...] | None
    distortion: Real | None
    rates: tuple[NonNegative, ...] | None
    order: tuple[Count, ...] | None
    accuracy: Positive | None
    smoothness: Positive | None
    radius: Positive | None
    loss_gap: Positive | None
    max_rounds: _Whole | None
    run: Folder | None
    relative_error: Positive | None

    @classmethod
    def idle_options(cls, config: dict[str, Any]) -> dict[str, str]:
        if config["run"]:
            others = (*_SOURCE, *_GOAL, "variances", "rates", "order", "accuracy")
            idle = dict.fromkeys(others, "run=DIR gives bits a round, from the run's own variances")
            return idle | ({"relative_error": "distortion is set"} if config["distortion"] else {})
        idle = {"relative_error": "it is for run=DIR"}
        if config["variances"]:
            idle |= dict.fromkeys(_SOURCE[:2], "it comes from the file")
        return idle | dict.fromkeys(() if config["accuracy"] else _GOAL, "it needs accuracy=…")

    def __call__(self) -> None:
        out = self.out_folder()
        if self.run:
            from v2x_fl.report.bits import report_run  # Matplotlib takes half a second to import

            record = report_run(self.run, self.distortion, self.relative_error, out)
        else:
            record = self._limits()
        write_whole(out / "rate.json", dump_record(record))
        shown = {key: value for key, value in record.items() if not isinstance(value, list)}
        for key in [key for key, value in shown.items() if isinstance(value, dict)]:
            shown |= {f"{key}.{name}": value for name, value in shown.pop(key).items()}
        print_rows("", [{"figure": key, "value": value} for key, value in shown.items()])
        print(f"With each device's share: {out / 'rate.json'}")

    def _limits(self) -> dict[str, Any]:
        source = Source.of(*self._variances(), self.devices, self.dimensions)
        record: dict[str, Any] = {
            "devices": source.noise_var.shape[1],
            "dimensions": int(source.dimensions.sum()),
            "distortion_floor": source.distortion_floor,
        }
        distortion, goal = self.distortion, self._goal()
        if goal and self.max_rounds:
            cheapest = cheapest_plan(source, goal, self.max_rounds)
            record["cheapest"] = asdict(cheapest)
            distortion = cheapest.distortion if distortion is None else distortion
        if distortion is None:
            raise UserError(
                f"`v2x-fl rate` needs distortion=…, a total over the dimensions that is above "
                f"the floor of {source.distortion_floor:.10g}."
            )
        best = least_sum_rate(source, distortion)
        record |= {
            "distortion": distortion,
            "sum_rate_bits": best.sum_rate_bits,
            "bits_per_dimension": best.sum_rate_bits / record["dimensions"],
            "device_rate_bits": best.device_rate_bits.tolist(),
        }
        if self.order:
            record["corner_bits"] = corner_bits(source, best.r, list(self.order)).tolist()
        if self.rates:
            shortfall = shortfall_bits(source, self.rates, distortion)
            record |= {"achievable": shortfall == 0, "shortfall_bits": shortfall}
        if goal:
            rounds = rounds_needed(goal, distortion)
            record |= {"rounds": rounds, "total_bits": rounds * best.sum_rate_bits}
        return record

    def _variances(self) -> tuple[Any, Any]:
        if self.variances:
            try:
                with np.lib.npyio.NpzFile(self.variances.open("rb"), own_fid=True) as file:
                    signal, noise = file["signal_var"], file["noise_var"]
            except (ValueError, KeyError, EOFError, zlib.error, zipfile.BadZipFile):
                raise UserError(
                    f"{self.variances} must be a .npz file with arrays signal_var and noise_var."
                ) from None
            if noise.ndim < 2 and noise.size == signal.size and self.devices is None:
                raise UserError(
                    f"{self.variances}: give noise_var as (dimensions, devices). A single row is "
                    "read as one value for each device, which devices=K must confirm."
                )
            return signal, noise
        if self.signal_var is None or self.noise_var is None:
            raise UserError("`v2x-fl rate` needs signal_var=… and noise_var=…, or run=DIR.")
        if self.devices is None and not isinstance(self.noise_var, list):
            raise UserError("Give devices=K, or a noise_var for each device as a list.")
        return self.signal_var, self.noise_var

    def _goal(self) -> Convex | NonConvex | None:
        if self.accuracy is None:
            return None
        if self.smoothness and self.radius and not self.loss_gap:
            return Convex(accuracy=self.accuracy, smoothness=self.smoothness, radius=self.radius)
        if self.smoothness and self.loss_gap and not self.radius:
            return NonConvex(
                accuracy=self.accuracy, smoothness=self.smoothness, loss_gap=self.loss_gap
            )
        raise UserError(
            "accuracy needs smoothness=…, and either radius=… for a convex loss or loss_gap=… "
            "for a non-convex one."
        )
