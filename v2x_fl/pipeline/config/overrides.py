"""Quote the words that Hydra's grammar would misread."""

import os
import re
from pathlib import Path

from hydra.core.override_parser.types import Quote, QuotedString

from v2x_fl.errors import UserError

_ITEM = r"""\s*(?:(["'])(.+?)\1|([^,]+?))\s*(?:,|$)"""
PATH_KEYS = {
    "vehicle",
    "frame",
    "out",
    "resume",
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
    "channel.cache",
    "drive",
}
_SWEPT = ("labels=given,self", "labels=self,given")  # of training, where `labels` is no path


def with_literal_path(word: str) -> str:
    """Hydra's grammar would reject many paths, sweep over commas, and read 1e3 as a number."""
    key, equals, path = word.partition("=")
    if key == "runs" and equals:
        return f"runs=[{','.join(map(_literal, _listed(path)))}]"
    if key not in PATH_KEYS or not equals or path == "null" or word in _SWEPT:
        return word
    if not path:
        raise UserError(f"{key}= needs a path.")
    return f"{key}={_literal(path)}"


def key_of(override: str) -> str:
    """The option that an override sets."""
    return override.partition("=")[0].lstrip("+~")


def _listed(text: str) -> list[str]:
    """One path, or several as [a,b,"c,d"]."""
    if not (text.startswith("[") and text.endswith("]")) or Path(text).exists():
        return [text] if text else []
    return [inner or bare for _, inner, bare in re.findall(_ITEM, text[1:-1])]


def _literal(path: str) -> str:
    return quoted(escaped(os.path.expanduser(path)))  # noqa: PTH111


def quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def escaped(text: str) -> str:
    """Keep OmegaConf from reading ${…} as a reference."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)
