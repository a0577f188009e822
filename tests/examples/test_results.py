"""scripts/results: the published tables are those of the stored measurements."""

import pytest
from scipy import stats

import v2x_fl
from figures.__main__ import stored
from figures.jobs import ROOT, Runner, job
from figures.layout import Cell, Table, with_table
from figures.measures import measure
from figures.tables import TABLES


@pytest.mark.parametrize("name", TABLES)
def test_a_page_has_the_tables_mark_and_its_measured_figures(name):
    table, measured = TABLES[name], stored()
    page = (ROOT / f"docs/{table.page}.md").read_text("utf-8")
    if all(str(own) in measured for own in table.jobs):
        assert with_table(page, name, table.text(measured)) == page
    assert with_table(page, name, "| new |\n").count("\n\n| new |\n\n") == 1


def test_a_difference_has_the_interval_of_a_paired_t_test():
    ours, theirs = ([job(f"run {name} seed={s}") for s in range(3)] for name in "ab")
    a, b = [91.0, 92.5, 90.0], [88.0, 90.0, 88.5]
    measured = {str(own): {"ap": ap} for own, ap in zip(ours + theirs, a + b, strict=True)}
    row = ["a", Cell(tuple(ours), ("ap", "absent")), Cell(tuple(ours), ("ap",), against=(*theirs,))]
    low, high = stats.ttest_rel(a, b).confidence_interval()
    assert Table("", ("", "AP", "Gain"), [row]).text(measured).splitlines()[2] == (
        f"| a | 91.2 | +{(high + low) / 2:.1f} ± {(high - low) / 2:.1f} |"
    )


def test_a_command_runs_once_and_a_failure_names_its_log(tmp_path):
    runner, designs = Runner(tmp_path, lambda: "a"), job("beamform solvers=[agp,baseline] draws=3")
    folder = runner.finish(designs)
    log = folder.with_suffix(".log").read_text()
    assert Runner(tmp_path, lambda: "a").finish(designs).with_suffix(".log").read_text() == log
    assert measure(folder)["baseline over agp"] > 1000
    with pytest.raises(ChildProcessError, match=r"no_such=1 failed. See .*\.log"):
        runner.finish(job("report", run=job("collect no_such=1")))


def test_a_command_whose_source_changes_meanwhile_is_not_kept(tmp_path):
    runner = Runner(tmp_path, iter(["a", "a", "a-edited"]).__next__)
    with pytest.raises(ChildProcessError, match="source has changed"):
        runner.finish(designs := job("beamform link.antennas=8"))
    assert not runner.is_done(designs)
    assert not designs.folder(tmp_path / "a").exists()


def test_measures_are_those_of_the_runs_tables(smoke_run):
    run, measured = v2x_fl.open_run(smoke_run), measure(smoke_run)
    assert measured["all 0.5"] == pytest.approx(run.headline.mean(), abs=1e-3)
    airtime_s = run.rounds.groupby("round")["airtime_s"].first().sum()
    assert measured["airtime_ms"] == pytest.approx(1e3 * airtime_s, rel=1e-4)
