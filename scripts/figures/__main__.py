import argparse
import json
import sys
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from figures.jobs import EDITED, ROOT, Runner, inputs_of
from figures.layout import with_table
from figures.measures import measure
from figures.tables import TABLES
from v2x_fl.common.files import write_whole

MEASURED = Path(__file__).with_name("measured.json")


def main():
    parser = argparse.ArgumentParser(prog="scripts/results")
    parser.add_argument("tables", nargs="*", help=f"any of {', '.join(TABLES)}; all by default")
    parser.add_argument("--list", action="store_true", help="print the commands, and run none")
    parser.add_argument("--missing", action="store_true", help="keep the figures of earlier code")
    parser.add_argument("--jobs", type=int, default=1, help="commands at a time")
    parser.add_argument("--out", type=Path, default=ROOT / "runs/results", help="for their folders")
    options = parser.parse_args()
    if unknown := set(options.tables) - set(TABLES):
        parser.error(f"there is no table {min(unknown)}")
    tables = {name: TABLES[name] for name in options.tables or TABLES}
    if options.list:
        return list_commands(tables, stored())
    runner, measured, failures = Runner(options.out.resolve()), stored(), 0
    if runner.commit.endswith(EDITED):
        sys.exit("Commit the changes to the source first, so that each figure can name its code.")

    def is_due(job):
        """A finished folder is measured again, in case the measures have changed."""
        commit = measured.get(str(job), {}).get("commit")
        return (
            not commit or runner.is_done(job) or (commit != runner.commit and not options.missing)
        )

    due = list(filter(is_due, dict.fromkeys(job for own in tables.values() for job in own.jobs)))
    pool = ThreadPoolExecutor(options.jobs)
    try:
        for own in inputs_of(due):  # first, so that no worker waits for another's
            pool.submit(runner.finish, own)
        started = {pool.submit(lambda own: measure(runner.finish(own)), job): job for job in due}
        for done, future in enumerate(as_completed(started), start=1):
            if error := future.exception():
                failures += 1
                print(f"{type(error).__name__}: {error}", file=sys.stderr)
            else:
                store(started[future], {"commit": runner.commit, **future.result()})
                print(f"{done}/{len(due)} {started[future]}", flush=True)
    finally:
        pool.shutdown(cancel_futures=True)
        current = (own for own in stored().items() if own[1]["commit"] == runner.commit)
        rewrite(tables, stored() if options.missing else dict(current))
    return int(failures > 0)


def stored():
    """Each command's numbers."""
    return json.loads(MEASURED.read_text("utf-8"))


def list_commands(tables, measured):
    for name, table in tables.items():
        print(f"\n{name}, in docs/{table.page}.md")
        for job in table.jobs:
            print(f"  {measured.get(str(job), {}).get('commit', 'not run')}  v2x-fl {job}")


def store(job, numbers):
    """A line for each command that a table still takes. Another process may have added some."""
    measured = stored() | {str(job): numbers}
    wanted = sorted({str(own) for table in TABLES.values() for own in table.jobs} & measured.keys())
    lines = (f"{json.dumps(key)}: {json.dumps(measured[key], sort_keys=True)}" for key in wanted)
    write_whole(MEASURED, "{\n" + ",\n".join(lines) + "\n}\n")


def rewrite(tables, measured):
    """Those that have all their figures."""
    for name, table in tables.items():
        if all(str(job) in measured for job in table.jobs):
            page = ROOT / f"docs/{table.page}.md"
            write_whole(page, with_table(page.read_text("utf-8"), name, table.text(measured)))


if __name__ == "__main__":
    sys.exit(main())
