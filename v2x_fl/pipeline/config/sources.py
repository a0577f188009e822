"""Where Hydra finds users' YAML files, and the options of a stored run."""

from functools import cached_property
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra._internal.sources_registry import SourcesRegistry
from hydra.plugins.config_source import ConfigResult
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from v2x_fl.common.files import RUN_FILE, read_text
from v2x_fl.errors import UserError
from v2x_fl.pipeline.config.overrides import PATH_KEYS, escaped
from v2x_fl.runs.components import TARGETS, with_targets
from v2x_fl.runs.folder import CONFIG_FILE, Run
from v2x_fl.runs.migrations import upgrade_config

OUR_CONFIGS = Path(str(files("v2x_fl.conf")))
STORED = "stored"  # a stored run's option, in each group
_MOST_BYTES = 1 << 20
# What a run carries on with, though it shapes no result.
_KEPT_ON_RESUME = ("check_data", "eval_every", "checkpoint_every_s", "tensorboard")


class UserConfigs(FileConfigSource):
    """A user's folder of YAML files.

    Hydra's own reader misses the package line behind a byte-order mark, and would then file a
    whole experiment under a key that nothing reads.
    """

    @staticmethod
    def scheme() -> str:
        return "v2x-fl-folder"

    def is_group(self, config_path: str) -> bool:
        """A folder that happens to be called `data` or `out` does not make that option a group."""
        return config_path not in PATH_KEYS and super().is_group(config_path)

    def load_config(self, config_path: str) -> ConfigResult:
        path = Path(self.path, self._normalize_file_name(config_path))
        config, header = read_yaml(path), self._get_header_dict(read_text(path))
        if config_path.startswith("experiment/") and not header["package"]:
            header["package"] = "_global_"
        return ConfigResult(self.provider, self.full_path(), config, header)


class StoredConfig(FileConfigSource):
    """A run, or a config.yaml that one wrote, served as `experiment=stored`.

    Each of its groups becomes an option, so that any override acts on it as on our own configs.
    """

    @staticmethod
    def scheme() -> str:
        return "v2x-fl-stored"

    def available(self) -> bool:
        return True

    def is_group(self, config_path: str) -> bool:
        return False

    def is_config(self, config_path: str) -> bool:
        return self._normalize_file_name(config_path).endswith(f"/{STORED}.yaml")

    @cached_property
    def _options(self) -> dict[str, Any]:
        path = Path(self.path)
        return _of_run(Run(path)) if path.is_dir() else _of_file(path)

    def load_config(self, config_path: str) -> ConfigResult:
        stored, group = self._options, config_path.partition("/")[0]
        groups = [key for key in stored if (OUR_CONFIGS / key).is_dir()]
        if group == "experiment":
            chosen = [{f"override /{key}": STORED} for key in groups]
            config = {"defaults": chosen} | {k: v for k, v in stored.items() if k not in groups}
        else:
            config = stored[group]
        header = {"package": "_global_" if group == "experiment" else None}
        return ConfigResult(self.provider, self.full_path(), OmegaConf.create(config), header)


def register_sources() -> None:
    for source in (UserConfigs, StoredConfig):
        SourcesRegistry.instance().register(source)


def read_yaml(path: Path) -> DictConfig:
    if path.stat().st_size > _MOST_BYTES:
        raise UserError(f"{path} is over {_MOST_BYTES >> 20} MB, the limit. Is it the right file?")
    try:
        config = OmegaConf.create(read_text(path))
    except (yaml.YAMLError, OmegaConfBaseException, AssertionError) as error:
        raise UserError(f"{path} is not valid YAML: {error}") from None
    if not isinstance(config, DictConfig):
        raise UserError(f"{path} must hold `key: value` lines.")
    return config


def _of_file(path: Path) -> dict[str, Any]:
    """Without its `out`, so that it makes a new run."""
    plain: Any = OmegaConf.to_container(read_yaml(path))
    config = upgrade_config(plain) if "aggregator" in plain else plain
    for owner in ("aggregator", "task"):
        if isinstance(component := config.get(owner), dict):
            for key in component.keys() & config.keys():
                if isinstance(component[key], dict) and component["_target_"] in TARGETS.values():
                    raise UserError(
                        f"{path}: {key} and {owner}.{key} differ, and only the second would count. "
                        f"Write `{key}: ${{{key}}}` under {owner}."
                    )
    return {key: value for key, value in config.items() if key not in ("out", "resume")}


def _of_run(run: Run) -> dict[str, Any]:
    record, path = run.record, run.path / CONFIG_FILE
    saved = read_yaml(path) if path.exists() else {}
    options = {key: saved[key] for key in _KEPT_ON_RESUME if key in saved}
    paths = {"out": run.path, "data": record.data and run.path / record.data}
    literal = {key: value and escaped(str(value)) for key, value in paths.items()}
    return options | with_targets(record.settings) | literal


def is_stored_config(path: Path) -> bool:
    """A whole config with no defaults list, as a run writes, or a user's copy of one."""
    return path.is_file() and (
        (path.parent / RUN_FILE).exists() or "defaults" not in read_yaml(path)
    )
