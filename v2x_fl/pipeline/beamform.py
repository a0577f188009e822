"""Design F, t and r for one draw of the channels, or compare solvers on many."""

import itertools
import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field, FilePath, StrictBool

from v2x_fl.common.files import claimed, replacing_file, write_csv
from v2x_fl.common.seeding import generator
from v2x_fl.common.settings import Count, Positive, Settings, Steps
from v2x_fl.errors import UserError
from v2x_fl.pipeline.config.options import Options, build
from v2x_fl.pipeline.config.overrides import key_of
from v2x_fl.pipeline.progress import Progress
from v2x_fl.wireless.bound import mse_lower_bound
from v2x_fl.wireless.channel_files import ChannelFile, read_channels
from v2x_fl.wireless.channels import Channel, Scene, draw_channels
from v2x_fl.wireless.comparison import Row, compare, solve, summarise
from v2x_fl.wireless.link import (
    MOST_DENSE_ANTENNAS,
    Antennas,
    Decibels,
    Link,
    Problem,
    RankOne,
    Solver,
    Vehicles,
    dense,
    radiated_w,
)
from v2x_fl.wireless.paths import Multipath

log = logging.getLogger(__name__)

_DRAWS = 100
_COMPARISON_FILES = ("summary.csv", "comparison.csv", "comparison.pdf", "comparison.png")
_SOME = Field(min_length=1, max_length=1000)


class Sweep(Settings):
    """The values to compare the solvers at. One of them may be given."""

    antennas: Annotated[tuple[Antennas, ...], _SOME] | None
    vehicles: Annotated[tuple[Vehicles, ...], _SOME] | None
    power_dbm: Annotated[tuple[Decibels, ...], _SOME] | None


class BeamformOptions(Options):
    """The options of `beamform`."""

    command: ClassVar[str] = "beamform"

    channels: FilePath | None
    vehicles: Vehicles
    weights: tuple[Positive, ...] | None
    seed: Count
    link: Link
    channel: Channel
    solver: Solver
    solvers: Annotated[tuple[str | dict[str, Any], ...], _SOME] | None
    draws: Steps | None
    sweep: Sweep
    bound: StrictBool

    @classmethod
    def idle_options(cls, config: dict[str, Any], unresolved: dict[str, Any]) -> dict[str, str]:
        idle = dict.fromkeys(
            (
                "link.miss_probability",
                "link.downlink",
                "link.digital",
                "link.circuits",
                "link.ofdm",
                "channel.correlation",
                "channel.delay_s",
                "channel.speed_mps",
            ),
            "solvers see one round's estimated channels alone. It acts in `train`",
        )
        if config["link"].get("server_power_dbm") is not None:
            idle["link.gamma"] = "link.server_power_dbm sets γ"
        if None not in map(config["link"].get, ("server_noise_dbm", "vehicle_noise_dbm")):
            idle["link.bandwidth_hz"] = "both noise powers are given"
        if config["channels"]:
            drawn = ("channel", "vehicles", "sweep.antennas", "sweep.vehicles")
            idle |= dict.fromkeys(drawn, "the channels come from the file")
        if config["solvers"]:
            idle["solver"] = "each of solvers=[…] takes its keys from its own YAML file"
        for key in (key for key, values in config["sweep"].items() if values):
            idle[key if key == "vehicles" else f"link.{key}"] = f"sweep.{key} sets it"
        return idle


@dataclass(frozen=True)
class Beamformed:
    """What `beamform` found.

    Attributes:
        path: the folder that it wrote.
        caption: what the rows are.
        rows: one for a design, or a comparison's medians for each solver and size.
        design: the arrays of design.npz. Empty for a comparison.
    """

    path: Path
    caption: str
    rows: list[Row]
    design: dict[str, Any]


def beamform(options: BeamformOptions, progress: Progress) -> Beamformed:
    """Several solvers, draws or sizes make it a comparison."""
    swept = {key: values for key, values in options.sweep if values}
    if len(swept) > 1:
        raise UserError("Give one of sweep.antennas, sweep.vehicles and sweep.power_dbm.")
    out, file = options.out_folder(), _read_file(options)
    if swept or options.solvers or (options.draws or (len(file.h) if file else 1)) > 1:
        with claimed(out, _COMPARISON_FILES, "beamform"):
            key, values = swept.popitem() if swept else (None, [None])
            return _compare(options, file, out, key, values, progress)
    with claimed(out, ["design.npz"], "design"):
        return _design(options, file, out)


def _design(options: BeamformOptions, file: ChannelFile | None, out: Path) -> Beamformed:
    first = next(_problems(options, file, {}, 1))
    solved = solve(first, options.solver, options.link.phase_bits, options.seed)
    problem, design = solved.problem, solved.design
    vehicles, antennas = problem.h.shape
    figures = {
        "solve_s": solved.solve_s,
        "gamma": problem.gamma,
        "server_power_w": radiated_w(problem, design),
        "unconstrained": design.unconstrained,
    }
    arrays: dict[str, Any] = {"t": design.t, "r": design.r, "mse": solved.mse}
    if isinstance(design.network, RankOne):
        arrays |= {"v": design.network.v, "w": design.network.w}
        if not design.unconstrained and problem.rf_chains == 1:
            figures["mse_lower_bound"] = mse_lower_bound(problem)
    if antennas <= MOST_DENSE_ANTENNAS or isinstance(design.network, np.ndarray):
        arrays["F"] = dense(design.network, antennas)
    else:
        log.warning("F is left out above %d antennas. It is v wᴴ, or I.", MOST_DENSE_ANTENNAS)
    inputs = {"h": problem.h, "g": problem.g, "weights": problem.weights}
    arrays |= figures | inputs
    with replacing_file(out / "design.npz") as written:
        np.savez(written, **arrays)
    row = {"worst mse": float(solved.mse.max()), **figures}
    return Beamformed(out, f"{vehicles} vehicles, {antennas} antennas", [row], arrays)


def _compare(
    options: BeamformOptions,
    file: ChannelFile | None,
    out: Path,
    swept: str | None,
    values: Any,
    progress: Progress,
) -> Beamformed:
    from v2x_fl.report.plots import plot  # Matplotlib takes half a second to import
    from v2x_fl.report.solvers import draw_comparison

    solvers, done = _named_solvers(options), itertools.count(1)
    draws = options.draws or (len(file.h) if file else _DRAWS)
    rows: list[Row] = []
    summary: list[Row] = []
    with progress("Compare", "draws") as report:
        for value in sorted(set(values)):
            change = {swept: value} if swept else {}
            problems = _problems(options, file, change, draws)
            first = next(problems)
            point = dict(zip(("vehicles", "antennas"), first.h.shape, strict=True))
            point |= {"power_dbm": options.link.power_dbm} | change
            found = compare(
                itertools.chain([first], problems),
                solvers,
                phase_bits=options.link.phase_bits,
                seed=options.seed,
                bound=options.bound,
                on_draw=lambda: report(next(done), draws * len(set(values))),
            )
            rows += [point | row for row in found]
            summary += [point | row for row in summarise(found, next(iter(solvers)))]
    if not rows:
        raise UserError("No solver can take this size.")
    write_csv(out / "comparison.csv", list(rows[0]), rows)
    write_csv(out / "summary.csv", list(summary[0]), summary)
    with plot(out / "comparison", 7.2, 3.2) as figure:
        draw_comparison(figure, summary, swept)
    caption = "Medians. `gain` is the first solver's error over this one's"
    return Beamformed(out, caption, summary, {})


def _named_solvers(options: BeamformOptions) -> dict[str, Solver]:
    request = options.request
    if options.solvers is None:
        chosen = [word.partition("=")[2] for word in request.words if key_of(word) == "solver"]
        if "solver" in request.values:
            chosen = [options.config["solver"]["_target_"].rpartition(".")[2]]
        return {chosen[-1] if chosen else "agp": options.solver}
    solvers: dict[str, Solver] = {}
    for entry in options.solvers:
        if isinstance(entry, str):
            with_it = replace(request, words=[*request.words, f"solver={entry}"])
            name, config = entry, with_it.compose().solver
        else:
            name, config = entry["_target_"].rpartition(".")[2], entry
        if name in solvers and not isinstance(entry, str):
            name += f" {len(solvers) + 1}"
        solvers[name] = build(config, name)
    return solvers


def _problems(
    options: BeamformOptions, file: ChannelFile | None, change: dict[str, Any], draws: int
) -> Iterator[Problem]:
    link = options.link.model_copy(update={k: v for k, v in change.items() if k != "vehicles"})
    vehicles, weights = change.get("vehicles", options.vehicles), options.weights
    if file:
        if draws > len(file.h):
            raise UserError(f"draws={draws}, but {options.channels} holds {len(file.h)}.")
        if "link.antennas" not in options.request.keys:
            link = link.model_copy(update={"antennas": file.h.shape[2]})
        vehicles = file.h.shape[1]
    if weights and len(weights) != vehicles:
        raise UserError(f"weights has {len(weights)} values, and there are {vehicles} vehicles.")
    alpha = np.array(weights) if weights else file.weights if file else None
    for draw in range(1, draws + 1):
        if file:
            h, g = file.h[draw - 1], file.g[draw - 1]
        else:  # as in that round of `train`
            scene = Scene(draw, vehicles, link.antennas)
            drawn = draw_channels(options.channel, scene, generator(options.seed, "channel", draw))
            if isinstance(drawn, Multipath):
                raise UserError("`beamform` takes flat channels. Use a moving one in `train`.")
            h, g = drawn.h, drawn.g
        yield link.problem(h, g, alpha)


def _read_file(options: BeamformOptions) -> ChannelFile | None:
    """Only its shape can show that a file is transposed, unless weights or N confirm it."""
    if options.channels is None:
        return None
    file = read_channels(options.channels)
    draws, rows, columns = file.h.shape
    if draws > 1:
        log.warning(
            "%s is read as %d draws of %d vehicles and %d antennas. If its draws are on the "
            "last axis, as is usual in MATLAB, use permute(h, [3 1 2]).",
            *(options.channels, draws, rows, columns),
        )
    confirmed = options.weights or file.weights is not None
    if rows > columns and not (confirmed or "link.antennas" in options.request.keys):
        doubt = (
            f"{options.channels} reads as {rows} vehicles and {columns} antennas, so it may be "
            f"transposed: each row must be one vehicle. If it is right, pass "
            f"link.antennas={columns}."
        )
        if rows >= max(8 * columns, 16):
            raise UserError(doubt)
        log.warning("%s", doubt)
    return file
