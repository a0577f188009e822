"""Hydra's repository of configs, without the work that it repeats for each job of a study."""

import copy
import pickle
from typing import Any, Self

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_repository import ConfigRepository
from hydra._internal.defaults_list import Overrides
from hydra.core.object_type import ObjectType
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.plugins.config_source import ConfigResult
from hydra.types import RunMode
from omegaconf import DictConfig

from v2x_fl.pipeline.config.sources import OUR_CONFIGS

OUR_PACKAGE = "pkg://v2x_fl.conf"
_parsed: dict[tuple[str, bytes], bytes] = {}  # pickled, since composing changes what it is given
_merged: dict[tuple[object, ...], bytes] = {}


class Repository(ConfigRepository):
    """Parses Hydra's own files once in a process, and ours once for each content."""

    def load_config(self, config_path: str) -> ConfigResult | None:
        source = self._find_object_source(config_path, ObjectType.CONFIG)
        if source is None or source.full_path() not in (OUR_PACKAGE, "pkg://hydra.conf"):
            return super().load_config(config_path)
        file = OUR_CONFIGS / source._normalize_file_name(config_path)
        key = config_path, file.read_bytes() if source.full_path() == OUR_PACKAGE else b""
        if key not in _parsed:
            _parsed[key] = pickle.dumps(super().load_config(config_path))
        return pickle.loads(_parsed[key])

    def __deepcopy__(self, memo: Any) -> Self:
        """Hydra copies it for each group that it lists, but only ever replaces `sources`."""
        return copy.copy(self)


def compose_ours(loader: ConfigLoaderImpl, name: str, words: list[str]) -> DictConfig:
    """A config from our files alone. They are merged once for each choice of groups."""
    overrides = OverridesParser.create().parse_overrides(words)
    loader.validate_sweep_overrides_legal(overrides, RunMode.RUN, from_shell=True)
    values = Overrides(loader.repository, overrides).config_overrides
    choices = [word for word, own in zip(words, overrides, strict=True) if own not in values]
    contents = tuple(file.read_bytes() for file in OUR_CONFIGS.rglob("*.yaml"))
    if (key := (name, *choices, hash(contents))) not in _merged:
        _merged[key] = pickle.dumps(loader.load_configuration(name, choices, RunMode.RUN))
    loader._apply_overrides_to_config(values, config := pickle.loads(_merged[key]))
    return config
