"""A command with the commands that it reads from, and running each once."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import threading
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from v2x_fl.common.files import digest

ROOT = Path(__file__).parents[2]
SOURCE, EDITED = ("v2x_fl", "data_tools", "conf", "examples"), "-edited"
REAL_DATA = Path(os.environ.get("V2X_FL_TEST_DATA", ROOT.parent / "shared/data")).resolve()


@dataclass(frozen=True)
class Job:
    """`v2x-fl LINE`, and options that name the folders of other jobs. REAL/ is real data's."""

    line: str
    inputs: tuple[tuple[str, "Job"], ...] = ()

    def __str__(self):
        return " ".join([self.line, *(f"{key}=({own})" for key, own in self.inputs)])

    def folder(self, out):
        return out / digest(str(self))

    @property
    def is_kept_in_its_run(self):
        """Fusions that are written there detect only once for each drive."""
        return " fusion=" in self.line

    def words(self, out):
        words = [word.replace("=REAL/", f"={REAL_DATA}/") for word in self.line.split()]
        words += [f"{key}={own.folder(out)}" for key, own in self.inputs]
        return words if self.is_kept_in_its_run else [*words, f"out={self.folder(out)}"]


def job(line, **inputs):
    return Job(" ".join(line.split()), tuple(inputs.items()))


def inputs_of(jobs):
    """All that they read from, the farthest first."""
    direct = [own for one in jobs for _, own in one.inputs]
    return list(dict.fromkeys(inputs_of(direct) + direct)) if direct else []


def source_commit():
    """The last commit that changed what the commands compute, marked if there are edits since."""

    def git(*words):
        return subprocess.check_output(["git", *words, "--", *SOURCE], cwd=ROOT, text=True).strip()

    return git("log", "-1", "--format=%H")[:7] + EDITED * bool(git("status", "--porcelain"))


class Runner:
    """For several threads. A command that was stopped carries on by itself.

    `source` names the code, and must say the same before and after each command.
    """

    def __init__(self, out, source=source_commit):
        self.commit, self._source, self._locks = source(), source, defaultdict(threading.Lock)
        self._out = out / self.commit

    def is_done(self, job):
        return job.folder(self._out).with_suffix(".done").exists()

    def finish(self, job):
        """Run it, after its inputs, unless it has been. Return its folder."""
        folder = job.folder(self._out)
        done, log = folder.with_suffix(".done"), folder.with_suffix(".log")
        with self._locks[job]:
            if not done.exists():
                for _, own in job.inputs:
                    self.finish(own)
                command = [str(Path(sys.executable).with_name("v2x-fl")), *job.words(self._out)]
                self._out.mkdir(parents=True, exist_ok=True)
                with log.open("a") as file:
                    print(shlex.join(command), file=file, flush=True)
                    self._require_same_source(folder)
                    status = subprocess.run(command, stdout=file, stderr=file, cwd=ROOT).returncode
                self._require_same_source(folder)
                if status:
                    raise ChildProcessError(f"{job} failed. See {log}.")
                if job.is_kept_in_its_run:
                    page = re.findall("^Report: (.*)", log.read_text("utf-8"), re.MULTILINE)[-1]
                    shutil.copytree(Path(page).parent, folder, dirs_exist_ok=True)
                done.touch()
        return folder

    def _require_same_source(self, folder):
        if self._source() != self.commit:
            shutil.rmtree(folder, ignore_errors=True)
            raise ChildProcessError("The source has changed meanwhile. Commit it, and run again.")
