"""Libraries that only some features need."""

from importlib import import_module
from typing import Any

from v2x_fl.errors import UserError


def require(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except (ImportError, OSError) as error:
        raise UserError(
            f"This needs {module}, which cannot be imported ({error}). In the v2x-fl checkout, run "
            f"`scripts/install {extra}`, or `pip install '.[{extra}]'` in your own environment. "
            "If a .so file is named, install the system package that holds it."
        ) from None
