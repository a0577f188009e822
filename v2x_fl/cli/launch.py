"""From command-line words, through Hydra, to a checked command."""

import logging
import os
import re
import sys
import tempfile
import traceback
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager
from importlib import import_module

import hydra
import yaml
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from v2x_fl.cli.overrides import escaped, quoted, with_literal_path
from v2x_fl.errors import UserError
from v2x_fl.extras import require

_CONFIGS = dict.fromkeys(("run", "collect", "train"), "pipeline")  # the others have their own


class _PastHydra(BaseException):
    """Carries a user's error out of a lone job, where Hydra would print its overrides first."""


def launch(name: str, summary: str, words: Sequence[str]) -> None:
    def job(config: DictConfig) -> None:
        _job(name, config)

    words = [with_literal_path(word) for word in words]
    # argparse takes overrides only as one unbroken run of words.
    overrides = [word for word in words if re.match(r"[^-].*=|~", word, re.DOTALL)]
    flags = [word for word in words if word not in overrides]
    with tempfile.TemporaryDirectory(prefix="v2x-fl-") as scratch:
        own = [
            f"hydra.sweep.dir={quoted(scratch)}",  # Hydra leaves no folders of its own
            f"hydra.help.app_name='v2x-fl {name}'",
            f"hydra.help.header={quoted(summary)}",
            *_launcher_options(overrides, flags),
        ]
        try:
            with _as_process([f"v2x-fl {name}", *own, *overrides, *flags]):
                hydra.main("pkg://v2x_fl.conf", _CONFIGS.get(name, name), version_base="1.3")(job)()
        except _PastHydra as carrier:
            raise UserError(carrier.__cause__) from None
        except BrokenExecutor:
            raise UserError(
                "A job's process was killed, which ends the sweep. If memory ran out, lower "
                "hydra.launcher.n_jobs. The same command carries on."
            ) from None
        except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
            raise UserError(
                f"{_explained(error)}\n`v2x-fl {name} --help` lists the options."
            ) from None


def _job(name: str, config: DictConfig) -> None:
    """Under a launcher this runs in another process. A failed job does not stop the others."""
    runtime = HydraConfig.get()
    in_sweep = runtime.mode == RunMode.MULTIRUN
    words, logger = list(runtime.overrides.task), logging.getLogger("v2x_fl")
    logger.handlers = [_Stderr(f"Job {runtime.job.num}: " if in_sweep else "")]
    logger.setLevel(logging.INFO)
    if in_sweep and config.out is not None:
        config.out = escaped(f"{config.out}/{runtime.job.num}")
    if runtime.runtime.choices["hydra/launcher"] != "basic":
        os.environ["TTY_COMPATIBLE"] = "0"  # or Rich would draw several bars over each other
    kind = getattr(import_module(f"v2x_fl.cli.{name}"), name.capitalize())  # may bring in torch
    try:
        kind.from_config(config, words).model_copy(update={"in_sweep": in_sweep}).execute()
    except (UserError, OSError) as error:
        if not in_sweep:
            raise _PastHydra from error
        logger.info("failed: %s", error)
        raise UserError(f"Job {runtime.job.num} was the first to fail: {error}") from None
    except Exception:
        if in_sweep:  # Hydra shows only the first job's
            logger.info("failed: %s", traceback.format_exc())
        raise


def _launcher_options(overrides: Sequence[str], flags: Sequence[str]) -> list[str]:
    chosen = dict(word.partition("=")[::2] for word in overrides).get("hydra/launcher", "")
    if chosen and not {"--multirun", "-m", "--cfg", "-c"} & set(flags):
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


def _explained(error: BaseException) -> str:
    """Without Hydra's search path, or its advice to append an unknown key."""
    text = re.split(r"\n+Config search path|\nTo append to your config|\nSee https", str(error))[0]
    if unknown := re.fullmatch(r"Could not override '(.*)'\.", text):
        return f"There is no option {unknown[1]}."
    return text.strip()


@contextmanager
def _as_process(argv: list[str]) -> Iterator[None]:
    """Hydra reads sys.argv, and prints errors itself unless the environment says otherwise."""
    saved_argv, sys.argv = sys.argv, argv
    os.environ["HYDRA_FULL_ERROR"] = "1"
    try:
        yield
    finally:
        sys.argv = saved_argv
        del os.environ["HYDRA_FULL_ERROR"]
