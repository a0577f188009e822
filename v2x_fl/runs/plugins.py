"""Digests of the user's own code behind a config, so that an edit to it is noticed."""

import ast
import dis
import sys
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from v2x_fl.common.files import digest, file_digest

_INSTALLED = {"site-packages", "dist-packages"}


def plugin_sources(config: dict[str, Any]) -> dict[str, str]:
    """Each module that a `_target_` names, and the user's modules that those import."""
    waiting, digests = list(_targets(config)), dict[str, str]()
    digests |= {name: found for name in waiting if (found := _interactive_digest(name))}
    packages = {target.partition(".")[0] for target in waiting}
    while waiting:
        for spec in _specs(waiting.pop()):
            path = Path(spec.origin or "")
            is_own = spec.name.partition(".")[0] in packages or not _INSTALLED & set(path.parts)
            if is_own and spec.name not in digests and path.is_file():
                digests[spec.name] = file_digest(path)
                waiting += _imported(path, spec.parent)
    return digests


def _targets(config: Any) -> Iterator[str]:
    if isinstance(config, dict) and "_target_" in config:
        yield config["_target_"]
    for part in config.values() if isinstance(config, dict) else config:
        if isinstance(part, dict | list):
            yield from _targets(part)


def _interactive_digest(target: str) -> str | None:
    """Of a class or function in a notebook or a script, and of all there that it reads."""
    if not target.startswith("__main__."):
        return None
    scope = vars(sys.modules["__main__"])
    waiting, seen, parts = [scope.get(target.split(".")[1])], dict[int, Any](), []
    while waiting:
        if isinstance(
            item := waiting.pop(), bool | int | float | complex | str | bytes | Path | None
        ):
            parts.append(repr(item))
        elif hasattr(item, "tolist") and not isinstance(item, type):  # an array or a tensor
            values = item.detach().cpu().double() if hasattr(item, "detach") else item
            parts.append(f"{np.shape(values)} {zlib.crc32(np.asarray(values).tobytes())}")
        elif id(item) not in seen:
            seen[id(item)] = item
            waiting += _parts_of(item, scope)
    return digest(parts)


def _parts_of(item: Any, scope: dict[str, Any]) -> list[Any]:
    """What an object's behaviour depends on. Code from a module is known by its name alone."""
    if isinstance(item, CodeType):
        steps = dis.get_instructions(item)
        read = (scope.get(s.argval) for s in steps if s.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
        return [item.co_code, *item.co_names, *item.co_consts, *read]
    if isinstance(item, tuple | list | set | frozenset):
        return sorted(item, key=repr) if isinstance(item, set | frozenset) else list(item)
    if isinstance(item, dict):
        return list(item.items())
    if isinstance(item, property | staticmethod | classmethod):
        return [item.fget if isinstance(item, property) else item.__func__]
    if isinstance(item, partial):
        return [item.func, item.args, item.keywords]
    if getattr(item, "__module__", None) != "__main__":
        return [item.__qualname__] if isinstance(item, type | FunctionType) else []
    if isinstance(item, FunctionType):
        enclosed = [cell.cell_contents for cell in item.__closure__ or ()]
        return [item.__code__, item.__defaults__, item.__kwdefaults__, enclosed]
    if isinstance(item, type):
        own = [
            (k, v)
            for k, v in vars(item).items()
            # The function that gives the annotations encloses the locals of the class's maker.
            if k[:2] != "__" or (isinstance(v, FunctionType) and not k.startswith("__annotate"))
        ]
        defaults = [spec.default for spec in getattr(item, "model_fields", {}).values()]
        return [*own, *defaults, *item.__bases__]
    return [type(item), getattr(item, "__dict__", None)]


def _specs(dotted: str) -> Iterator[ModuleSpec]:
    """The packages and the module along a name, found without importing any."""
    top, *parts = dotted.split(".")
    spec = None
    if top not in ("v2x_fl", "__main__", *sys.stdlib_module_names):
        with suppress(ValueError):  # a module made in memory
            spec = find_spec(top)
    while spec:
        yield spec
        if not (parts and (folders := spec.submodule_search_locations)):
            return
        # By its bare name, because its package may not be loaded.
        if found := PathFinder.find_spec(parts[0], list(folders)):
            found.name = f"{spec.name}.{parts.pop(0)}"
        spec = found


def _imported(path: Path, package: str | None) -> Iterator[str]:
    for node in ast.walk(ast.parse(path.read_bytes())) if path.suffix == ".py" else ():
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):  # a relative import that the module itself falls back from
                base = resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{base}.{alias.name}" for alias in node.names)
