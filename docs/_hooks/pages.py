"""MkDocs hooks that make pages of the README, the notebooks, the examples and the exported API."""

import ast
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).parents[2]
# Files outside docs/, and their pages.
OUTSIDE = {
    "README.md": "index.md",
    "CONTRIBUTING.md": "contributing.md",
    "CHANGELOG.md": "changelog.md",
}


def on_files(files: Files, config: MkDocsConfig) -> Files:
    pages = {page: _from_root(_read(ROOT / name)) for name, page in OUTSIDE.items()}
    pages["CITATION.cff"] = _read(ROOT / "CITATION.cff")
    for path in ROOT.glob("docs/tutorials/*.ipynb"):
        pages[f"tutorials/{path.stem}.md"] = _notebook(path)
    for path in ROOT.glob("examples/*.py"):
        pages[f"examples/{path.stem}.md"] = _example(path)
    for package, folder in _packages():
        pages[f"reference/{package}.md"] = _reference(package, folder)
    for uri, content in pages.items():
        files.append(File.generated(config, uri, content=content))
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    """The pages are written for GitHub's Markdown, with links into a clone."""
    markdown = re.sub(r"(\]\(tutorials/\w+)\.ipynb", r"\1.md", markdown)
    markdown = re.sub(r"\]\((?:\.\./)?(examples/\w+)\.py", r"](\1.md", markdown)
    # Here a table's code needs no escapes, and a list's blocks are indented in fours.
    markdown = re.sub(r"`[^`\n]+`", lambda code: code[0].replace("\\|", "|"), markdown)
    return re.sub(r"(?<=\n\n)((?: {4})*) {2,3}(?=\S)", r"\1    ", markdown)


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8")


def _from_root(markdown: str) -> str:
    for name, page in {"docs/": "", **OUTSIDE}.items():
        markdown = markdown.replace(f"]({name}", f"]({page}")
    return markdown


def _notebook(path: Path) -> str:
    first, *others = map(_cell, json.loads(_read(path))["cells"])
    return "\n\n".join([first, f"[Download this notebook]({path.name}) to run it.", *others])


def _cell(cell: dict[str, Any]) -> str:
    source = "".join(cell["source"])
    return f"```python\n{source}\n```" if cell["cell_type"] == "code" else source


def _example(path: Path) -> str:
    parts = [f"# examples/{path.name}", f"```python\n{_read(path)}```"]
    for config in (ROOT / "examples/conf").rglob("*.yaml"):
        if f"{path.stem}." in (text := _read(config)):
            parts += [f"## {config.relative_to(ROOT)}", f"```yaml\n{text}```"]
    return "\n\n".join(parts)


def _packages() -> Iterator[tuple[str, Path]]:
    """Those that export names, under the names that they are installed as."""
    for top in ("v2x_fl", "data_tools"):
        for path in (ROOT / top).rglob("__init__.py"):
            if "__all__" in _read(path):
                dotted = ".".join(path.parent.relative_to(ROOT).parts)
                yield dotted if top == "v2x_fl" else f"v2x_fl.{dotted}", path.parent


def _reference(package: str, folder: Path) -> str:
    """A lazily imported package lists its exports in a stub."""
    source, stub = folder / "__init__.py", folder / "__init__.pyi"
    dotted = ".".join(folder.relative_to(ROOT).parts)
    exports = {
        alias.name: f"{dotted}.{node.module}.{alias.name}"
        for node in ast.parse(_read(stub if stub.exists() else source)).body
        if isinstance(node, ast.ImportFrom) and node.level == 1
        for alias in node.names
    }
    summary = (ast.get_docstring(ast.parse(_read(source))) or "").partition("\n\n")[0]
    entries = (f"::: {exports[name]}" for name in sorted(exports, key=str.lower))
    return "\n\n".join([f"# {package}", summary, *entries])
