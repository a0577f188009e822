"""The commands: for each, a class of options and a function from those to a result."""

from contextlib import nullcontext
from pkgutil import resolve_name
from typing import Any

from v2x_fl.common.locking import locked
from v2x_fl.pipeline.config.options import Options
from v2x_fl.pipeline.config.request import Request
from v2x_fl.pipeline.progress import Progress, logged_progress

# These options lie apart from their work. So a bad one of training is refused before torch loads.
_OPTIONS_MODULES = {
    "run": "train_options",
    "train": "train_options",
    "evaluate": "evaluate_options",
}


def options_for(request: Request, in_sweep: bool = False) -> Options:
    """Compose and check a request's options. Nothing is written."""
    name = request.command
    module = _OPTIONS_MODULES.get(name, name)
    kind = resolve_name(f"v2x_fl.pipeline.{module}:{name.capitalize()}Options")
    return kind.from_request(request, in_sweep)


def execute(options: Options, progress: Progress = logged_progress, command: str = "") -> Any:
    """Carry their command out, or another that takes them, as the only process in its folder."""
    command = command or options.command
    work = resolve_name(f"v2x_fl.pipeline.{command}:{command}")
    with locked(folder) if (folder := options.folder_to_lock()) else nullcontext():
        return work(options, progress)
