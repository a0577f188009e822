"""Run SUMO's programs as child processes. They open no socket."""

import os
import subprocess
from importlib.metadata import distribution
from pathlib import Path
from xml.etree import ElementTree

from v2x_fl.errors import UserError


class SumoError(UserError):
    """One of SUMO's programs refused its input, or crashed on it."""


def run_sumo(program: str, folder: Path, *options: str) -> None:
    """Run `sumo` or `netconvert` in a folder, and wait for it.

    File names in the options are relative to the folder, because SUMO splits paths at commas.
    """
    home = Path(str(distribution("eclipse-sumo").locate_file("sumo")))
    result = subprocess.run(
        [home / "bin" / program, "--xml-validation=never", "--no-warnings", *options],
        cwd=folder,
        env=os.environ | {"SUMO_HOME": str(home), "PROJ_DATA": str(home / "data" / "proj")},
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    if "error while loading shared libraries" in result.stderr:
        raise UserError(
            f"{result.stderr.strip()}\nSUMO needs system libraries. On Debian or Ubuntu: "
            "apt-get install libgl1 libx11-6 libxext6 libxrender1 libatomic1"
        )
    if result.returncode:
        errors = result.stderr[max(result.stderr.find("Error"), 0) :]
        said = errors.replace("Quitting (on error).", "").strip()[:1000]
        raise SumoError(f"SUMO's {program} failed: {said or f'exit status {result.returncode}.'}")


def add_element(parent: ElementTree.Element, tag: str, **attributes: object) -> ElementTree.Element:
    """Append an element to a SUMO input. Write `from_` for the attribute `from`."""
    text = {key.rstrip("_"): str(value) for key, value in attributes.items()}
    return ElementTree.SubElement(parent, tag, text)
