"""The base of every typed config. Values live in conf/, types and limits beside the code."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from v2x_fl.errors import UserError

# Strict, so that `true` is not read as 1.
Count = Annotated[int, Field(strict=True, ge=0)]
PositiveCount = Annotated[int, Field(strict=True, ge=1)]
Real = Annotated[float, Field(strict=True)]
Positive = Annotated[Real, Field(gt=0)]
NonNegative = Annotated[Real, Field(ge=0)]
Share = Annotated[Real, Field(ge=0, le=1)]


def _rising(interval: tuple[float, float]) -> tuple[float, float]:
    if interval[0] >= interval[1]:
        raise ValueError("give [low, high], with low below high")
    return interval


Interval = Annotated[tuple[Real, Real], AfterValidator(_rising)]


class Settings(BaseModel):
    """Immutable, and refuses unknown keys and values that are not finite."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, arbitrary_types_allowed=True
    )


def require_same(stored: dict[str, Any], wanted: dict[str, Any], folder: Path) -> None:
    """Refuse to carry on in a folder that other settings made."""
    if change := next(_changes(stored, wanted, ""), None):
        raise UserError(f"{folder} was made with {change}. Choose another folder with out=DIR.")


def _changes(stored: Any, wanted: Any, key: str) -> Iterator[str]:
    if isinstance(stored, dict) and isinstance(wanted, dict):
        for name in stored | wanted:
            yield from _changes(stored.get(name), wanted.get(name), f"{key}.{name}")
    elif stored != wanted:
        yield f"{key[1:]}={stored}, not {wanted}"
