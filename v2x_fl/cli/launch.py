"""From command-line words to one job or a sweep of them, or to Hydra's own help."""

import logging
import os
import re
import sys
import tempfile
import traceback
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from v2x_fl.cli.flags import flag_parser
from v2x_fl.cli.printing import PRINTERS
from v2x_fl.cli.progress import progress_bar
from v2x_fl.common.extras import require
from v2x_fl.common.memory import reuse_freed_memory
from v2x_fl.errors import UserError
from v2x_fl.pipeline.commands import execute, options_for
from v2x_fl.pipeline.config.overrides import key_of, quoted
from v2x_fl.pipeline.config.request import Request, explaining_errors
from v2x_fl.pipeline.config.sources import STORED

log = logging.getLogger("v2x_fl")


def launch(name: str, summary: str, words: Sequence[str]) -> None:
    """Carry out `v2x-fl NAME WORDS…`."""
    # argparse takes overrides only as one unbroken run of words.
    overrides = [word for word in words if re.match(r"[^-].*=|~[\w.]+$", word, re.DOTALL)]
    parser = flag_parser(name)
    flags = parser.parse_args([word for word in words if word not in overrides])
    after, before = (
        folder and Path(folder).expanduser() for folder in (flags.config_dir, flags.config_path)
    )
    request = Request(name, [*overrides, *flags.overrides], {}, after, before, flags.config_name)
    is_sweep = flags.multirun or "hydra.mode=MULTIRUN" in overrides
    is_query = flags.help or flags.hydra_help or flags.cfg or flags.info
    launcher = _launcher_options(overrides, is_sweep or is_query)
    if flags.resolve and not is_query:
        raise UserError("`--resolve` goes with `--cfg job`.")
    if not (is_sweep or is_query):
        return _job(request)
    with explaining_errors(name), tempfile.TemporaryDirectory(prefix="v2x-fl-") as scratch:
        hydra, config_name, own = request.for_hydra()
        own += [f"hydra.help.app_name='v2x-fl {name}'", f"hydra.help.header={quoted(summary)}"]
        flags.overrides = own = [*launcher, *own, f"hydra.sweep.dir={quoted(scratch)}"]
        if flags.help or flags.hydra_help:
            (hydra.app_help if flags.help else hydra.hydra_help)(config_name, parser, flags)
            sys.exit(0)
        elif flags.cfg:
            hydra.show_cfg(config_name, own, flags.cfg, flags.package, flags.resolve)
        elif flags.info:
            hydra.show_info(flags.info, config_name, own)
        else:
            try:
                hydra.multirun(config_name, partial(_sweep_job, request), own, False)
            except BrokenExecutor:
                raise UserError(
                    "A job's process was killed, which ends the sweep. If memory ran out, lower "
                    "hydra.launcher.n_jobs. The same command carries on."
                ) from None
            except Exception as error:
                if not type(error).__module__.startswith("submitit"):
                    raise
                raise UserError(
                    f"A job could not start or was killed, as at a limit of time or memory: "
                    f"{str(error).strip().partition(chr(10))[0]}\n"
                    "The logs are in runs/submitit. The same command carries on."
                ) from None


def _job(request: Request, prefix: str = "") -> None:
    log.handlers = [_Stderr(prefix)]
    log.setLevel(logging.INFO)
    reuse_freed_memory()
    options = options_for(request, in_sweep=bool(prefix))
    PRINTERS[request.command](options, execute(options, progress_bar))


def _sweep_job(request: Request, config: DictConfig) -> None:
    """Under a launcher this runs in another process. A failed job does not stop the others."""
    runtime = HydraConfig.get()
    number = runtime.job.num
    swept = [w for w in runtime.overrides.task if w != f"experiment={STORED}"]
    request = replace(request, words=request.with_paths_as_given(swept))
    if config.out is not None:
        words = [word for word in request.words if key_of(word) != "out"]
        request = replace(request, words=[*words, f"out={config.out}/{number}"])
    if runtime.runtime.choices["hydra/launcher"] != "basic":
        os.environ["TTY_COMPATIBLE"] = "0"  # or Rich would draw several bars over each other
    try:
        _job(request, f"Job {number}: ")
    except (UserError, OSError) as error:
        log.info("failed: %s", error)
        raise UserError(f"Job {number} was the first to fail: {error}") from None
    except Exception:  # Hydra shows only the first job's
        log.info("failed: %s", traceback.format_exc())
        raise


def _launcher_options(overrides: Sequence[str], is_used: bool) -> list[str]:
    chosen = dict(word.partition("=")[::2] for word in overrides).get("hydra/launcher", "")
    if chosen and not is_used:
        raise UserError(f"hydra/launcher={chosen} would do nothing without --multirun.")
    if chosen == "joblib":
        require("hydra_plugins.hydra_joblib_launcher", "joblib")
    if chosen.startswith("submitit"):
        require("hydra_plugins.hydra_submitit_launcher", "slurm")
        # The nodes read their jobs here and leave their logs, so it cannot be a temporary folder.
        return ["hydra.launcher.submitit_folder='runs/submitit/%j'"]
    return []


class _Stderr(logging.Handler):
    """Looks up sys.stderr at each line, because a progress bar replaces it."""

    def __init__(self, prefix: str) -> None:
        super().__init__()
        self._prefix = prefix

    def emit(self, record: logging.LogRecord) -> None:
        level = "Warning: " if record.levelno >= logging.WARNING else ""
        print(self._prefix + level + record.getMessage(), file=sys.stderr)
