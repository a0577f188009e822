"""A command's typed options. Building them checks them all, before any work starts."""

import inspect
import logging
import re
from functools import partial
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self, cast

from hydra.errors import InstantiationException
from hydra.utils import instantiate
from omegaconf import DictConfig, OmegaConf, open_dict
from pydantic import AfterValidator, SkipValidation, TypeAdapter, ValidationError

from v2x_fl.common.files import digest
from v2x_fl.common.settings import Settings, refusal
from v2x_fl.errors import UserError
from v2x_fl.kitti.discovery import resolve_data
from v2x_fl.pipeline.config.overrides import escaped
from v2x_fl.pipeline.config.request import Request, explaining_errors, our_keys, references
from v2x_fl.pipeline.config.sources import OUR_CONFIGS

log = logging.getLogger(__name__)

Folder = Annotated[Path, AfterValidator(Path.resolve)]
DataFolder = Annotated[Path, AfterValidator(resolve_data)]
_ABOUT_THE_CALL = ("config", "unresolved", "request", "in_sweep")


class Options(Settings):
    """The base of each command's options.

    Attributes:
        config: the other fields as plain values.
        unresolved: the same with their `${…}` references, and the variables that those refer to.
    """

    out: Folder | None
    config: dict[str, Any]
    unresolved: dict[str, Any]
    request: SkipValidation[Request]
    in_sweep: bool = False
    command: ClassVar[str]

    @classmethod
    def option_names(cls) -> list[str]:
        return [key for key in cls.model_fields if key not in _ABOUT_THE_CALL]

    @classmethod
    def passed_on(cls) -> list[str]:
        """Options for other commands that this one calls."""
        return []

    @classmethod
    def idle_options(cls, config: dict[str, Any], unresolved: dict[str, Any]) -> dict[str, str]:
        """Options that would do nothing under this config, and why."""
        return {}

    @classmethod
    def adjustments(cls, config: dict[str, Any], request: Request) -> dict[str, Any]:
        """Values to set before anything is built, by dotted key. `...` removes a key."""
        return {}

    @classmethod
    def from_request(cls, request: Request, in_sweep: bool = False) -> Self:
        """Compose the config, refuse what would do nothing, and build each option."""
        config, names = request.compose(), cls.option_names()
        with explaining_errors(cls.command):
            variables = references(OmegaConf.to_container(config)) - our_keys(request.command)
            for key in request.keys:
                # Commands share a config, so Hydra alone would accept an option that does nothing.
                if group_of(key) not in (*names, *cls.passed_on(), *variables, "experiment"):
                    raise UserError(f"`v2x-fl {cls.command}` has no option {key}.")
            for name in names:
                if name not in config:
                    raise UserError(f"`v2x-fl {cls.command}` needs {name}=…")
                if config[name] is None and cls.model_fields[name].default is None:
                    continue  # a group that may be left out
                if (OUR_CONFIGS / name).is_dir() and not isinstance(config[name], DictConfig):
                    raise UserError(
                        f"{name} is a group of options, and is set to {config[name]}. In a YAML "
                        f"file, choose one under `defaults` with `- override /{name}: NAME`."
                    )
            _adjust(config, cls.adjustments(_only(names, _resolved(config)), request))
            resolved = _resolved(config)
            plain = _only(names, resolved)
            unresolved = _portable(OmegaConf.to_container(config), resolved)
        unresolved = {
            key: unresolved[key] for key in (*sorted(variables & unresolved.keys()), *names)
        }
        idle = cls.idle_options(plain, unresolved)
        for key in request.keys:
            if reason := idle.get(key) or idle.get(group_of(key)):
                raise UserError(f"{key} would do nothing: {reason}.")
        # One experiment may serve several commands, so what it sets in vain is not refused.
        for key in request.keys_in_experiment:
            if reason := idle.get(key) or idle.get(group_of(key)):
                log.warning("The experiment's %s does nothing: %s.", key, reason)
        try:
            # Single values first, because building a group can take seconds.
            for name in (name for name in names if not isinstance(plain[name], dict)):
                _check(cls.model_fields[name].rebuild_annotation(), plain[name], name)
            built = {
                name: build(config[name], name) if isinstance(value, dict) else value
                for name, value in plain.items()
            }
            return cls(
                config=plain, unresolved=unresolved, request=request, in_sweep=in_sweep, **built
            )
        except ValidationError as error:
            raise refusal(error) from None

    def folder_to_lock(self) -> Path | None:
        return self.out_folder()

    def identity(self) -> dict[str, Any]:
        """The options that decide the result."""
        return self.config

    def out_folder(self) -> Path:
        """Without `out`, named from the config, so that the same command finds its own work."""
        return self.out or Path("runs", f"{self.command}-{digest(self.identity())}").resolve()


def build(group: DictConfig | dict[str, Any], name: str) -> Any:
    """The object that a group's `_target_` names."""
    try:
        built = instantiate(group, _convert_="all")
        if isinstance(built, partial):  # or a mistyped key would fail only at the first call
            inspect.signature(built.func).bind_partial(*built.args, **built.keywords)
        return built
    except InstantiationException as error:
        if isinstance(error.__cause__, ValidationError):
            raise refusal(error.__cause__, name) from None
        if isinstance(cause := error.__cause__, ImportError):
            while cause.__cause__:
                cause = cause.__cause__
            raise UserError(
                f"{name}: {str(error).split(',')[0]}: {cause}. Is its module on PYTHONPATH?"
            ) from None
        raise UserError(f"{name}: {error}") from None
    except TypeError as error:
        raise UserError(f"{name}: {error}.") from None


def _check(kind: Any, value: Any, name: str) -> None:
    try:
        TypeAdapter(tuple[kind], config=Settings.model_config).validate_python((value,))
    except ValidationError as error:
        raise refusal(error, name, skip=1) from None


def group_of(key: str) -> str:
    """The top-level option that a dotted key lies in."""
    return re.split(r"[.@]", key)[0]


def _resolved(config: DictConfig) -> dict[str, Any]:
    return cast(dict[str, Any], OmegaConf.to_container(config, resolve=True))


def _only(names: list[str], config: dict[str, Any]) -> dict[str, Any]:
    return {name: config[name] for name in names}


def _adjust(config: DictConfig, values: dict[str, Any]) -> None:
    with open_dict(config):
        for key, value in values.items():
            if value is ...:
                group, _, name = key.rpartition(".")
                OmegaConf.select(config, group).pop(name)
            else:
                OmegaConf.update(config, key, value, merge=False)


def _portable(unresolved: Any, resolved: Any) -> Any:
    """References to other options stay. Those to the environment or the clock are resolved."""
    if isinstance(unresolved, dict):
        return {key: _portable(value, resolved[key]) for key, value in unresolved.items()}
    if isinstance(unresolved, str) and re.search(r"(?<!\\)\$\{(oc\.env|now|hydra):", unresolved):
        return escaped(resolved) if isinstance(resolved, str) else resolved
    return unresolved
