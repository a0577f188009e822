"""Hydra's repository of configs, without the work that it repeats for each job of a study."""

import copy
import pickle
from typing import Any, Self

from hydra._internal.config_repository import ConfigRepository
from hydra.core.object_type import ObjectType
from hydra.plugins.config_source import ConfigResult

from v2x_fl.pipeline.config.sources import OUR_CONFIGS

OUR_PACKAGE = "pkg://v2x_fl.conf"
_parsed: dict[tuple[str, bytes], bytes] = {}  # pickled, since composing changes what it is given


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
