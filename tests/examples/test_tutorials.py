"""Each notebook runs from top to bottom in an empty folder, and then passes checks of its own."""

from pathlib import Path

import pytest
from support import oracle

TUTORIALS = Path(__file__).parents[2] / "docs" / "tutorials"
# They run in the notebook's kernel, after its last cell.
CHECKS = {
    "perception": """
assert found.errors == [] and sorted(tick) == data.vehicles
assert points_in_boxes["follower's points"].sum() > 100, points_in_boxes
assert list(scores.headline.index) == data.vehicles and scores.headline.notna().all()
assert list(report.summary["settings"]) == ["aggregator=none", "aggregator=ideal"]
""",
    "wireless": """
assert list(errors["solver"]) == ["agp", "matched"]
assert errors["mse"].iloc[0] < errors["mse"].iloc[1], errors
mse = results.pivot(index="solver", columns="power_dbm", values="mse_realised")
assert (mse[-50] > mse[-30]).all() and mse.loc["agp", -30] < mse.loc["matched", -30] / 2, mse
assert len(report.summary) == 4
""",
    "student": """
assert curves["-70 dBm"].iloc[-1] > 3 * curves["-40 dBm"].iloc[-1], curves
assert pam[20] < 0.7 * pam[0]
""",
}
PICTURES = {"perception": 3, "wireless": 1, "student": 5}


@pytest.mark.parametrize("path", sorted(TUTORIALS.glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_tutorial_runs(path, tmp_path, monkeypatch):
    nbclient, nbformat, jupyter = map(oracle, ("nbclient", "nbformat", "jupyter_client"))
    notebook = nbformat.read(path, as_version=4)
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)
    notebook.cells.append(nbformat.v4.new_code_cell(CHECKS[path.stem]))
    for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(tmp_path / ".jupyter"))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    kernel = jupyter.AsyncKernelManager(kernel_name="python3", transport="tcp", ip="127.0.0.1")
    client = nbclient.NotebookClient(notebook, km=kernel, timeout=600)
    client.execute(cwd=str(tmp_path), cleanup_kc=True)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) == PICTURES[path.stem]
