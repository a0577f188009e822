"""Libraries that only some features need."""

import shlex
import sys
from importlib import import_module
from typing import Any

from v2x_fl.errors import UserError


def require(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except (ImportError, OSError) as error:
        raise UserError(
            f"This needs {module}, which cannot be imported ({error}). Install it with\n"
            f"    {shlex.quote(sys.executable)} -m pip install 'v2x-fl[{extra}]'\n"
            "If a .so file is named, install the system package that holds it."
        ) from None
