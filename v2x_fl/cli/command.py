"""A command is its typed options. Building one checks them all, before any work starts."""

from abc import abstractmethod
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any, cast

from hydra.errors import InstantiationException
from hydra.utils import instantiate
from omegaconf import DictConfig, OmegaConf
from pydantic import AfterValidator, ValidationError
from typing_extensions import Self

from v2x_fl.errors import UserError
from v2x_fl.files import digest
from v2x_fl.locking import locked
from v2x_fl.settings import Settings

Folder = Annotated[Path, AfterValidator(Path.resolve)]


class Command(Settings):
    out: Folder | None
    config: dict[str, Any]  # the other fields as plain values, as Hydra composed them
    overrides: tuple[str, ...] = ()  # as the user gave them
    in_sweep: bool = False

    @abstractmethod
    def __call__(self) -> None: ...

    @classmethod
    def option_names(cls) -> list[str]:
        return [key for key in cls.model_fields if key not in ("config", "overrides", "in_sweep")]

    @classmethod
    def passed_on(cls) -> list[str]:
        """Options for other commands that this one calls."""
        return []

    @classmethod
    def idle_options(cls, config: dict[str, Any]) -> dict[str, str]:
        """Options that would do nothing under this config, and why."""
        return {}

    @classmethod
    def from_config(cls, config: DictConfig, overrides: Sequence[str]) -> Self:
        names = cls.option_names()
        keys = [key_of(override) for override in overrides]
        for key in keys:
            # Commands share a config, so Hydra alone would accept an option that does nothing.
            if key.partition(".")[0] not in (*names, *cls.passed_on(), "experiment"):
                raise UserError(f"`v2x-fl {cls.__name__.lower()}` has no option {key}.")
        for name in names:
            if name not in config:
                raise UserError(f"`v2x-fl {cls.__name__.lower()}` needs {name}=…")
        plain = cast(dict[str, Any], OmegaConf.to_container(config, resolve=True))
        plain = {name: plain[name] for name in names}
        idle = cls.idle_options(plain)
        for key in keys:
            if reason := idle.get(key) or idle.get(key.partition(".")[0]):
                raise UserError(f"{key} would do nothing: {reason}.")
        built = {
            name: build(config[name], name) if isinstance(value, dict) else value
            for name, value in plain.items()
        }
        try:
            return cls(config=plain, overrides=tuple(overrides), **built)
        except ValidationError as error:
            raise _refusal(error, ()) from None

    def execute(self) -> None:
        with locked(folder) if (folder := self.folder_to_lock()) else nullcontext():
            self()

    def folder_to_lock(self) -> Path | None:
        return self.out_folder()

    def identity(self) -> dict[str, Any]:
        """The options that decide the result."""
        return self.config

    def out_folder(self) -> Path:
        """Without `out`, named from the config, so that the same command finds its own work."""
        return (
            self.out
            or Path("runs", f"{type(self).__name__.lower()}-{digest(self.identity())}").resolve()
        )


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def build(group: DictConfig, name: str) -> Any:
    try:
        return instantiate(group, _convert_="all")
    except InstantiationException as error:
        if isinstance(error.__cause__, ValidationError):
            raise _refusal(error.__cause__, (name,)) from None
        raise UserError(f"{name}: {error}") from None


def _refusal(error: ValidationError, prefix: tuple[str, ...]) -> UserError:
    lines = []
    for fault in error.errors():
        key = ".".join(map(str, (*prefix, *fault["loc"])))
        value = "" if isinstance(fault["input"], dict) else f"={fault['input']}"
        reason = "no such option" if fault["type"] == "extra_forbidden" else fault["msg"]
        lines.append(f"{key}{value}: {reason.removeprefix('Value error, ')}.")
    return UserError("\n".join(lines))
