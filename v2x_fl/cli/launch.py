"""From command-line words, through Hydra, to a checked command."""

import os
import re
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

import hydra
import yaml
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from v2x_fl.cli.command import Command
from v2x_fl.errors import UserError

_ITEM = r"""\s*(?:(["'])(.+?)\1|([^,]+?))\s*(?:,|$)"""
_PATH_KEYS = {
    "vehicle",
    "frame",
    "out",
    "data",
    "run",
    "labels",
    "detections",
    "ids",
    "init",
    "channels",
    "variances",
    "scenario.map",
    "channel.file",
}


class _PastHydra(BaseException):
    """Carries a user's error out of a job, where Hydra would print its overrides first."""


def launch(name: str, summary: str, words: Sequence[str]) -> None:
    kind: type[Command] = getattr(import_module(f"v2x_fl.cli.{name}"), name.capitalize())

    def job(config: DictConfig) -> None:
        runtime = HydraConfig.get()
        if config.out is not None and runtime.mode == RunMode.MULTIRUN:
            config.out = _escaped(f"{config.out}/{runtime.job.num}")
        try:
            kind.from_config(config, list(runtime.overrides.task)).execute()
        except (UserError, OSError) as error:
            raise _PastHydra from error

    with tempfile.TemporaryDirectory(prefix="v2x-fl-") as scratch:
        own = [
            f"hydra.sweep.dir={_quoted(scratch)}",  # Hydra leaves no folders of its own
            f"hydra.help.app_name='v2x-fl {name}'",
            f"hydra.help.header={_quoted(summary)}",
        ]
        words = [_with_literal_path(word) for word in words]
        # argparse takes overrides only as one unbroken run of words.
        overrides = [word for word in words if re.match(r"[^-].*=|~", word, re.DOTALL)]
        flags = [word for word in words if word not in overrides]
        try:
            with _as_process([f"v2x-fl {name}", *own, *overrides, *flags]):
                hydra.main("pkg://v2x_fl.conf", kind.config_name, version_base="1.3")(job)()
        except _PastHydra as carrier:
            raise UserError(carrier.__cause__) from None
        except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
            raise UserError(
                f"{_explained(error)}\n`v2x-fl {name} --help` lists the options."
            ) from None


def _with_literal_path(word: str) -> str:
    """Hydra's grammar would reject many paths, sweep over commas, and read 1e3 as a number."""
    key, equals, path = word.partition("=")
    if key == "runs" and equals:
        return f"runs=[{','.join(map(_literal, _listed(path)))}]"
    if key not in _PATH_KEYS or not equals or path == "null":
        return word
    if not path:
        raise UserError(f"{key}= needs a path.")
    return f"{key}={_literal(path)}"


def _listed(text: str) -> list[str]:
    """One path, or several as [a,b,"c,d"]."""
    if not (text.startswith("[") and text.endswith("]")) or Path(text).exists():
        return [text] if text else []
    return [quoted or bare for _, quoted, bare in re.findall(_ITEM, text[1:-1])]


def _literal(path: str) -> str:
    return _quoted(_escaped(os.path.expanduser(path)))  # noqa: PTH111


def _quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def _escaped(text: str) -> str:
    """Keep OmegaConf from reading ${…} as a reference."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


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
