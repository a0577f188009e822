"""Digests of the user's own code behind a config, so that an edit to it is noticed."""

import ast
import hashlib
import sys
from collections.abc import Iterator
from importlib.util import resolve_name
from pathlib import Path
from types import ModuleType
from typing import Any

_INSTALLED = {"site-packages", "dist-packages"}


def plugin_sources(config: dict[str, Any]) -> dict[str, str]:
    """Each module that a `_target_` names, and the user's modules that those import at the top."""
    waiting, digests = [module for target in _targets(config) if (module := _module(target))], {}
    packages = {module.__name__.partition(".")[0] for module in waiting}
    while waiting:
        module = waiting.pop()
        name, package = module.__name__, module.__name__.partition(".")[0]
        path = Path(getattr(module, "__file__", None) or "")
        if name in digests or package in ("v2x_fl", *sys.stdlib_module_names) or not path.is_file():
            continue
        if package in packages or not _INSTALLED & set(path.parts):
            digests[name] = hashlib.sha256(path.read_bytes()).hexdigest()[:16]
            waiting += _imported(module, path)
    return digests


def _targets(config: Any) -> Iterator[str]:
    if isinstance(config, dict):
        yield config.get("_target_", "")
    for part in config.values() if isinstance(config, dict) else config:
        if isinstance(part, dict | list):
            yield from _targets(part)


def _module(target: str) -> ModuleType | None:
    while target and target not in sys.modules:
        target = target.rpartition(".")[0]
    return sys.modules.get(target)


def _imported(module: ModuleType, path: Path) -> list[ModuleType]:
    """By its statements, since a constant does not know which module it came from."""
    names = []
    for node in ast.walk(ast.parse(path.read_bytes())) if path.suffix == ".py" else ():
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), module.__package__)
            names += [base, *(f"{base}.{alias.name}" for alias in node.names)]
    return [sys.modules[name] for name in names if name in sys.modules]
