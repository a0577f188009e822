"""From a command's words to its composed config."""

import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, cast

import yaml
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import MISSING, DictConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException

from v2x_fl.common.files import read_text
from v2x_fl.errors import UserError
from v2x_fl.pipeline.config.overrides import key_of, with_literal_path
from v2x_fl.pipeline.config.repository import OUR_PACKAGE, Repository, compose_ours
from v2x_fl.pipeline.config.sources import (
    OUR_CONFIGS,
    STORED,
    StoredConfig,
    UserConfigs,
    is_stored_config,
    read_yaml,
    register_sources,
)
from v2x_fl.runs.folder import open_run

_CONFIGS = dict.fromkeys(("run", "collect", "train"), "pipeline")  # the others have their own
_COMPOSING = threading.RLock()  # Hydra keeps its registries in globals


@dataclass(frozen=True)
class Request:
    """A command as the user gave it.

    Attributes:
        command: such as `train`.
        words: its `key=value` overrides.
        values: options given as Python values, by dotted key. They are set last.
        config_dir: a folder of the user's own YAML files, searched after ours.
        config_path: such a folder, searched before ours.
        config_name: a whole config in one of those, to start from.
    """

    command: str
    words: Sequence[str] = ()
    values: Mapping[str, Any] = field(default_factory=dict)
    config_dir: Path | None = None
    config_path: Path | None = None
    config_name: str | None = None

    @property
    def keys(self) -> list[str]:
        """The options that it sets."""
        return [key for key in (*map(key_of, self.words), *self.values) if not _is_for_hydra(key)]

    @property
    def keys_in_experiment(self) -> list[str]:
        """The options that the user's own experiment file sets, if it names one."""
        chosen = dict(word.partition("=")[::2] for word in self.words).get("experiment")
        own = self._own_file("experiment", chosen)
        entries = (entry for entry in own.pop("defaults", ()) if isinstance(entry, dict))
        keys = [key.rpartition("/")[2] for entry in entries for key in entry]
        for key, value in own.items():
            keys += [f"{key}.{name}" for name in value] if isinstance(value, dict) else [key]
        return keys

    def _own_file(self, group: str, option: str | None) -> dict[str, Any]:
        """What the user's file for this option holds. It is empty for one of ours."""
        folders = filter(None, (self.config_path, self.config_dir))
        paths = (Path(folder, group, f"{option}.yaml") for folder in folders)
        path = next(filter(Path.is_file, paths), None)
        return cast(dict[str, Any], OmegaConf.to_container(read_yaml(path))) if path else {}

    def with_paths_as_given(self, words: Sequence[str]) -> list[str]:
        """Hydra's words for one job of a sweep, with this request's own for the paths."""
        given = {key_of(word): word for word in self.words if with_literal_path(word) != word}
        return [given.get(key_of(word), word) for word in words]

    def for_hydra(self) -> tuple[Hydra, str, list[str]]:
        """Hydra with our search path, the name of the config to compose, and its overrides."""
        register_sources()
        search, stored = create_config_search_path(OUR_PACKAGE), self._stored()
        for folder, before in ((self.config_path, "main"), (self.config_dir, "schema")):
            if folder and not folder.is_dir():
                raise UserError(f"The config folder {folder} does not exist.")
            if folder:
                path = f"{UserConfigs.scheme()}://{folder.resolve()}"
                search.prepend("user", path, SearchPathQuery(provider=before))
        words = [with_literal_path(word) for word in self.words]
        name = _CONFIGS.get(self.command, self.command)
        if stored:
            if "experiment" in self.keys or name != "pipeline":
                raise UserError(
                    f"{stored} sets the whole experiment, for `run`, `collect` or `train`."
                )
            path = f"{StoredConfig.scheme()}://{stored}"
            search.prepend(STORED, path, SearchPathQuery(provider="schema"))
            words.insert(0, f"experiment={STORED}")
        elif self.config_name:
            name = self.config_name
        loader = ConfigLoaderImpl(search)
        loader.repository = Repository(search)
        return Hydra(f"v2x-fl {self.command}", loader), name, words

    def compose(self) -> DictConfig:
        """The whole config, with its references unresolved."""
        with _COMPOSING, explaining_errors(self.command):
            hydra, name, words = self.for_hydra()
            # Words for a component that is given as a value wait until it is in place.
            own = {k: v for k, v in self.values.items() if isinstance(v, dict) and "_target_" in v}
            if twice := self.values.keys() & set(map(key_of, words)):
                raise UserError(f"{min(twice)} is given twice. Leave one out.")
            later = [word for word in words if key_of(word).partition(".")[0] in own]
            first = [word for word in words if word not in later]
            loader = cast(ConfigLoaderImpl, hydra.config_loader)
            providers = {source.provider for source in loader.get_sources()}
            if providers & {"user", STORED} or any(_is_for_hydra(key_of(w)) for w in first):
                config = loader.load_configuration(name, first, RunMode.RUN)
            else:
                config = compose_ours(loader, name, first)
            self._refuse_hidden_files(config.hydra.runtime.choices)
            self._keep_own_server_power(config)
            with open_dict(config):
                del config["hydra"]
                for key in sorted(self.values, key=lambda key: key not in own):
                    value = _completed(own[key], config, key) if key in own else self.values[key]
                    OmegaConf.update(config, key, value, merge=False)
            parsed = OverridesParser.create().parse_overrides(later)
            ConfigLoaderImpl._apply_overrides_to_config(parsed, config)
            self._refuse_unknown_keys(config)
        return config

    def _keep_own_server_power(self, config: DictConfig) -> None:
        """A street channel's file sets it, and is composed after the user's link."""
        link = self._own_file("link", config.hydra.runtime.choices.get("link"))
        is_stated = {"link.server_power_dbm"} & {*self.keys, *self.keys_in_experiment}
        if link.get("server_power_dbm") is not None and not is_stated:
            config.link.server_power_dbm = link["server_power_dbm"]

    def _stored(self) -> Path | None:
        """The run that is resumed, or the stored config that is started from."""
        given = dict(word.partition("=")[::2] for word in self.words)
        if (resumed := given.get("resume", "null")) != "null":
            run = open_run(resumed)
            if "out" in given and Path(given["out"]).expanduser().resolve() != run.path:
                raise UserError("resume=DIR carries on in that folder. Leave out `out`.")
            return run.path
        for folder in (self.config_path, self.config_dir) if self.config_name else ():
            name = f"{str(self.config_name).removesuffix('.yaml')}.yaml"
            if folder and is_stored_config(folder / name):
                return (folder / name).resolve()
        return None

    def _refuse_hidden_files(self, choices: Mapping[str, str | None]) -> None:
        for group, option in choices.items() if self.config_dir else ():
            name = f"{group}/{option}.yaml"
            own, ours = Path(self.config_dir or "", name), OUR_CONFIGS / name
            if own.exists() and ours.exists() and own.read_bytes() != ours.read_bytes():
                raise UserError(
                    f"{own} has the name of one of ours, which would hide it. Rename it."
                )

    def _refuse_unknown_keys(self, config: DictConfig) -> None:
        """Those of a user's files. One that another option refers to is a variable of theirs."""
        if not (self.config_dir or self.config_path):
            return
        known = (
            our_keys(self.command)
            | references(OmegaConf.to_container(config))
            | {*self.keys} - {"experiment"}
        )
        if unknown := [str(key) for key in config if key not in known]:
            hint = " Nest a key under its group, not after a dot." * any("." in k for k in unknown)
            raise UserError(
                f"A YAML file in {self.config_dir or self.config_path} sets {', '.join(unknown)}, "
                f"and there is no such option.{hint} `v2x-fl {self.command} --help` lists them."
            )


@cache
def our_keys(command: str) -> frozenset[str]:
    """The top-level options in a command's config, read from the files without composing."""

    def keys_of(name: str) -> set[str]:
        config = yaml.load(read_text(OUR_CONFIGS / f"{name}.yaml"), yaml.CSafeLoader)
        for entry in config.pop("defaults"):
            if entry != "_self_":
                config |= entry if isinstance(entry, dict) else dict.fromkeys(keys_of(entry))
        return config.keys() - {"experiment"}

    return frozenset(keys_of(_CONFIGS.get(command, command)))


def references(node: Any) -> set[str]:
    """The top-level options that `${…}` refers to, anywhere in an unresolved config."""
    if isinstance(node, dict | list):
        return set().union(*map(references, node.values() if isinstance(node, dict) else node))
    found = (
        re.findall(r"(?<!\\)\$\{\s*(?:oc\.select:\s*)?\.*(\w+)", node)
        if isinstance(node, str)
        else []
    )
    return set(found)


@contextmanager
def explaining_errors(command: str) -> Iterator[None]:
    """Hydra's errors as a UserError, without its search path or its advice to append a key."""
    try:
        yield
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        cut = r"\n+Config search path|\nTo append to your config|\nSee https"
        text = re.split(cut, str(error) or str(error.__cause__))[0].strip()
        if unknown := re.fullmatch(r"Could not override '(.*)'\.", text):
            text = f"There is no option {unknown[1]}."
        raise UserError(f"{text}\n`v2x-fl {command} --help` lists the options.") from None


def _completed(component: dict[str, Any], config: DictConfig, key: str) -> dict[str, Any]:
    """Required options that are not given keep the values of the component that is replaced."""
    node = OmegaConf.select(config, key)
    replaced: Any = OmegaConf.to_container(node) if isinstance(node, DictConfig) else {}
    return {k: replaced.get(k, v) if v == MISSING else v for k, v in component.items()}


def _is_for_hydra(key: str) -> bool:
    return key.startswith(("hydra.", "hydra/"))
