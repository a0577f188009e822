"""Jobs for three seeds, and the cells that most tables make of them."""

from figures.jobs import job
from figures.layout import Cell, Sentence, Table

SEEDS = (1, 2, 3)
DIVERSE, WEAK = "experiment=diverse", "experiment=weak_link"
ALONE = "aggregator=none training.fleet_rate_factor=null"


def runs(options="", world=""):
    """For each seed. `world` has the options that shape the data, which runs then share."""
    experiment = world if world.startswith("experiment=") else ""
    return tuple(
        job(f"run {experiment} {options} seed={s}", data=job(f"collect {world} seed={s}"))
        for s in SEEDS
    )


def ap(jobs, place="all", against=()):
    """At IoU 0.5 and 0.7."""
    if jobs == against:
        return ""
    return Cell(jobs, (f"{place} 0.5", f"{place} 0.7"), against=against)


def costs(jobs):
    return [Cell(jobs, (key,), "3±") for key in ("airtime_ms", "joules")]


def said(words, jobs, *keys, style="2"):
    return Sentence(words, tuple(Cell(jobs, (key,), style) for key in keys))


def code(options):
    return f"`{options}`" if options else "The default"


def compared(page, title, rows, world="", with_costs=False):
    """Each row's AP, and its difference from the first's. Rows are options, or label: options."""
    rows = rows if isinstance(rows, dict) else {code(own): own for own in rows}
    first = runs(next(iter(rows.values())), world)
    lines = [
        [label, ap(jobs := runs(options, world)), ap(jobs, against=first)]
        + costs(jobs) * with_costs
        for label, options in rows.items()
    ]
    header = (title, "AP", "Against the first row") + ("Airtime, ms", "Energy, J") * with_costs
    return Table(page, header, lines)
