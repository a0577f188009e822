"""The fewest bits that a digital uplink needs, for given variances or for a run."""

import zipfile
import zlib
from dataclasses import asdict
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field, FilePath

from v2x_fl.coding.accuracy import Convex, NonConvex, cheapest_plan, rounds_needed
from v2x_fl.coding.region import corner_bits, shortfall_bits
from v2x_fl.coding.source import Source
from v2x_fl.coding.sum_rate import least_sum_rate
from v2x_fl.common.files import claimed, dump_record, write_whole
from v2x_fl.common.settings import Count, NonNegative, Positive, Real
from v2x_fl.errors import UserError
from v2x_fl.pipeline.config.options import Folder, Options
from v2x_fl.pipeline.progress import Progress

_Whole = Annotated[int, Field(ge=1, le=10**15)]  # not strict, so that 1e6 will do
_FILES = ("rate.json", *(f"rate_by_round.{kind}" for kind in ("csv", "pdf", "png")))
_SOURCE = ("signal_var", "noise_var", "devices", "dimensions")
_GOAL = ("smoothness", "radius", "loss_gap", "max_rounds")


class RateOptions(Options):
    """The options of `rate`."""

    command: ClassVar[str] = "rate"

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
    def idle_options(cls, config: dict[str, Any], unresolved: dict[str, Any]) -> dict[str, str]:
        if config["run"]:
            others = (*_SOURCE, *_GOAL, "variances", "rates", "order", "accuracy")
            idle = dict.fromkeys(others, "run=DIR gives bits a round, from the run's own variances")
            return idle | ({"relative_error": "distortion is set"} if config["distortion"] else {})
        idle = {"relative_error": "it is for run=DIR"}
        if config["variances"]:
            idle |= dict.fromkeys(_SOURCE[:2], "it comes from the file")
        return idle | dict.fromkeys(() if config["accuracy"] else _GOAL, "it needs accuracy=…")


def rate(options: RateOptions, progress: Progress) -> dict[str, Any]:
    """Write rate.json, and return what it holds."""
    with claimed(out := options.out_folder(), _FILES, "rate"):
        if options.run:
            from v2x_fl.report.bits import report_run  # Matplotlib takes half a second to import

            record = report_run(options.run, options.distortion, options.relative_error, out)
        else:
            record = _limits(options)
        write_whole(out / "rate.json", dump_record(record))
    return record


def _limits(options: RateOptions) -> dict[str, Any]:
    source = Source.of(*_variances(options), options.devices, options.dimensions)
    record: dict[str, Any] = {
        "devices": source.noise_var.shape[1],
        "dimensions": int(source.dimensions.sum()),
        "distortion_floor": source.distortion_floor,
    }
    distortion, goal = options.distortion, _goal(options)
    if goal and options.max_rounds:
        cheapest = cheapest_plan(source, goal, options.max_rounds)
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
    if options.order:
        record["corner_bits"] = corner_bits(source, best.r, list(options.order)).tolist()
    if options.rates:
        shortfall = shortfall_bits(source, options.rates, distortion)
        record |= {"achievable": shortfall == 0, "shortfall_bits": shortfall}
    if goal:
        rounds = rounds_needed(goal, distortion)
        record |= {"rounds": rounds, "total_bits": rounds * best.sum_rate_bits}
    return record


def _variances(options: RateOptions) -> tuple[Any, Any]:
    if options.variances:
        try:
            with np.lib.npyio.NpzFile(options.variances.open("rb"), own_fid=True) as file:
                signal, noise = file["signal_var"], file["noise_var"]
        except (ValueError, KeyError, EOFError, zlib.error, zipfile.BadZipFile):
            raise UserError(
                f"{options.variances} must be a .npz file with arrays signal_var and noise_var."
            ) from None
        if noise.ndim < 2 and noise.size == signal.size and options.devices is None:
            raise UserError(
                f"{options.variances}: give noise_var as (dimensions, devices). A single row is "
                "read as one value for each device, which devices=K must confirm."
            )
        return signal, noise
    if options.signal_var is None or options.noise_var is None:
        raise UserError("`v2x-fl rate` needs signal_var=… and noise_var=…, or run=DIR.")
    if options.devices is None and not isinstance(options.noise_var, list):
        raise UserError("Give devices=K, or a noise_var for each device as a list.")
    return options.signal_var, options.noise_var


def _goal(options: RateOptions) -> Convex | NonConvex | None:
    if options.accuracy is None:
        return None
    if options.smoothness and options.radius and not options.loss_gap:
        return Convex(
            accuracy=options.accuracy, smoothness=options.smoothness, radius=options.radius
        )
    if options.smoothness and options.loss_gap and not options.radius:
        return NonConvex(
            accuracy=options.accuracy, smoothness=options.smoothness, loss_gap=options.loss_gap
        )
    raise UserError(
        "accuracy needs smoothness=…, and either radius=… for a convex loss or loss_gap=… "
        "for a non-convex one."
    )
