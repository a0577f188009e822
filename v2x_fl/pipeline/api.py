"""The commands as Python functions. Each takes the command's options, and returns its result.

Options come as the command's own words, as keywords, or both:

    v2x_fl.train("link.power_dbm=-40", "solver=agp_refined", data="fleet", rounds=20, out="a")

| A keyword's value | Means |
|---|---|
| A string, number, list or path | What it means on the command line |
| A class, a function or a `Settings` object | Your own component, in place of that group |
| A dict with `_target_` | The same, as its YAML file would give it |
| Any other dict | Keys of that group, as in `link={"power_dbm": -40}` |
| A result of an earlier call | Its folder |

A component's own `link`, `channel`, `solver`, `payload` and `seed` are the run's unless you set
them. Dotted words such as `"algorithm.beta=0.5"` act on it as on one of ours.

`config_dir` names a folder of your own YAML files, and `config_name` a whole config in it. Nothing
is printed. Progress goes to the logger `v2x_fl` at level INFO, and a mistake raises `UserError`.
"""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from v2x_fl.errors import UserError
from v2x_fl.kitti.dataset import Dataset, open_dataset
from v2x_fl.pipeline.commands import execute, options_for
from v2x_fl.pipeline.config.objects import as_config
from v2x_fl.pipeline.config.overrides import PATH_KEYS, escaped
from v2x_fl.pipeline.config.request import Request
from v2x_fl.pipeline.config.sources import OUR_CONFIGS
from v2x_fl.runs.folder import Run
from v2x_fl.runs.results import Evaluation, Labelled

if TYPE_CHECKING:
    from v2x_fl.pipeline.beamform import Beamformed
    from v2x_fl.pipeline.inspect import Inspection
    from v2x_fl.pipeline.report import Report


def run(*overrides: str, **options: Any) -> Run:
    """Collect data unless `data` is given, then train, evaluate and report."""
    return _call("run", overrides, options)


def collect(*overrides: str, **options: Any) -> Dataset:
    """Drive a scenario, and write a KITTI folder for each vehicle."""
    return open_dataset(_call("collect", overrides, options).path)


def train(*overrides: str, **options: Any) -> Run:
    """Train each vehicle of `data`, or carry on the run `resume`."""
    return _call("train", overrides, options)


def evaluate(*overrides: str, **options: Any) -> Evaluation:
    """Score each vehicle's detector of `run`, on its own val frames or on `data`."""
    return _call("evaluate", overrides, options)


def label(*overrides: str, **options: Any) -> Labelled:
    """Label the frames of `data` that have no label file, with the detectors of `run`."""
    return _call("label", overrides, options)


def score(*overrides: str, **options: Any) -> Evaluation:
    """Score the files in `detections` against those in `labels`, by KITTI's rules."""
    return _call("score", overrides, options)


def inspect(*overrides: str, **options: Any) -> "Inspection":
    """Describe `data`, and find what would ruin its AP."""
    return _call("inspect", overrides, options)


def write_report(*overrides: str, **options: Any) -> "Report":
    """The command `report`: a page on one of `runs`, or a comparison of several."""
    return _call("report", overrides, options)


def compare(*overrides: str, **options: Any) -> "Report":
    """Run the schemes of a `study`, and any `aggregator` or `payload` of yours, and report."""
    return _call("compare", overrides, options)


def controls(*overrides: str, **options: Any) -> "Report":
    """Run an experiment beside training alone, pooled, and on 1% of the frames, and report."""
    return _call("controls", overrides, options)


def convert(*overrides: str, **options: Any) -> Path:
    """Split or import `data`, or export the models of `run`. Returns the folder written."""
    return _call("convert", overrides, options).path


def beamform(*overrides: str, **options: Any) -> "Beamformed":
    """Design F, t and r for one draw of the channels, or compare `solvers` on many."""
    return _call("beamform", overrides, options)


def rate(*overrides: str, **options: Any) -> dict[str, Any]:
    """The fewest bits that a digital uplink needs. Returns what rate.json holds."""
    return _call("rate", overrides, options)


def reproduce(*overrides: str, **options: Any) -> Path:
    """Recompute a `figure` of the UM-AirComp paper, or all. Returns the folder written."""
    return _call("reproduce", overrides, options)


def _call(command: str, overrides: tuple[str, ...], options: dict[str, Any]) -> Any:
    for word in overrides:
        if not isinstance(word, str) or not ("=" in word or word.startswith("~")):
            raise UserError(f'{word!r} is no override. Give "key=value", or a keyword.')
    folder, name = options.pop("config_dir", None), options.pop("config_name", None)
    words, values = list(overrides), {}
    for key, value in _flattened(options):
        value = as_config(value)
        if isinstance(value, str) and (key in PATH_KEYS or (OUR_CONFIGS / key).is_dir()):
            words.append(f"{key}={value}")
        elif key == "runs":
            paths = value if isinstance(value, list) else [value]
            values[key] = [escaped(os.path.expanduser(path)) for path in paths]  # noqa: PTH111
        else:
            values[key] = value
    request = Request(command, words, values, folder and Path(folder), config_name=name)
    return execute(options_for(request))


def _flattened(options: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """A dict sets its keys one by one, so that the others keep their values."""
    for key, value in options.items():
        holds_options = isinstance(value, dict) and all(str(own).isidentifier() for own in value)
        # The dicts within `dataset` are values by vehicle.
        if holds_options and "_target_" not in value and prefix != "dataset.":
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
