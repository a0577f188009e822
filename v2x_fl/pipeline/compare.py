"""Run several schemes over the same sweep and seeds, and report a curve for each."""

import logging
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Annotated, Any, ClassVar, NamedTuple, Self

from pydantic import Field

from v2x_fl.common.files import claimed, digest
from v2x_fl.common.settings import Count, Settings
from v2x_fl.errors import DivergedError, UserError
from v2x_fl.pipeline.commands import execute, options_for
from v2x_fl.pipeline.config.options import Options, group_of
from v2x_fl.pipeline.config.overrides import key_of
from v2x_fl.pipeline.config.request import Request
from v2x_fl.pipeline.progress import Progress
from v2x_fl.pipeline.report import FILES, Report
from v2x_fl.pipeline.train_options import TrainOptions

log = logging.getLogger(__name__)

_YOURS = "yours"
_OF_THE_DATA = ("task", "data", "scenario", "recording", "keep_labels")
_A_SCHEMES = ("aggregator", "payload")
_Name = Annotated[str, Field(pattern=r"^\w[\w+-]*$", max_length=64)]  # of a folder
_Points = Annotated[tuple[str, ...], Field(min_length=1)]


class Study(Settings):
    """What to compare. Each string holds options of `run`, as they would be typed.

    Attributes:
        options: of every run.
        x: what the report plots against.
        metric: what it plots. None is the task's first score.
        sweep: the points of each curve.
        schemes: by name, the options that make each. A list gives its own points instead.
    """

    options: str
    x: str
    metric: str | None = None
    sweep: _Points
    schemes: dict[_Name, str | _Points]


class SeededRunsOptions(Options):
    """Of a command that makes runs for several seeds, and passes other options on to `run`."""

    seeds: Annotated[tuple[Count, ...], Field(min_length=1)]

    @classmethod
    def from_request(cls, request: Request, in_sweep: bool = False) -> Self:
        """The whole request is kept, since its other options are for `run`."""
        if taken := {"seed", "resume"}.intersection(request.keys):
            raise UserError(
                f"`v2x-fl {cls.command}` has no option {min(taken)}. It takes seeds=[…]."
            )
        own = super().from_request(part_of(request, cls.option_names()), in_sweep)
        return own.model_copy(update={"request": request})


class CompareOptions(SeededRunsOptions):
    """The options of `compare`."""

    command: ClassVar[str] = "compare"

    study: Study
    schemes: tuple[str, ...] | None

    def identity(self) -> dict[str, Any]:
        """Other seeds, schemes and plots go into the same folder, and keep the runs there."""
        passed = part_of(self.request, [*self.option_names(), *_A_SCHEMES], wanted=False)
        return {"options": self.study.options, "words": passed.words, "values": passed.values}


class _Job(NamedTuple):
    scheme: str
    point: str
    run: TrainOptions


def compare(options: CompareOptions, progress: Progress) -> Report:
    """Each run has a folder of its own in `out`, and carries on where it stopped."""
    from v2x_fl.report.comparison_page import write_comparison  # which brings in Matplotlib

    # All are built first, so that a bad option is refused before any work.
    jobs, out, study = list(_jobs(options)), options.out_folder(), options.study
    _require_equal_steps(jobs)
    diverged: dict[tuple[str, str], str] = {}
    for number, (scheme, point, run) in enumerate(jobs, 1):
        if (scheme, point) not in diverged:
            log.info("Run %d of %d: %s, %s, seed %d.", number, len(jobs), scheme, point, run.seed)
            try:
                # A small task trains in less time than its own page takes to draw.
                execute(run, progress, "run" if run.trains_detector else "train")
            except DivergedError as error:
                # Its other seeds go too, or the mean would be of the lucky ones.
                diverged[scheme, point] = f"Left out, since it blew up: {scheme} at {point}."
                log.warning("%s %s", diverged[scheme, point], error)
    names = {job.run.out_folder(): job.scheme for job in jobs if job[:2] not in diverged}
    if not names:
        raise UserError("Every run blew up, so there is nothing to compare.")
    with claimed(out, FILES, "report"):
        page, caption, rows = write_comparison(
            list(names), out, study.metric, study.x, names, list(diverged.values())
        )
    return Report(page, caption, tuple(rows))


def _jobs(options: CompareOptions) -> Iterator[_Job]:
    """Seed by seed, so that a study that is cut short has every scheme."""
    study, passed = options.study, part_of(options.request, options.option_names(), wanted=False)
    yours, common = part_of(passed, _A_SCHEMES), part_of(passed, _A_SCHEMES, wanted=False)
    chosen = study.schemes.keys() if options.schemes is None else options.schemes
    if unknown := set(chosen) - study.schemes.keys():
        raise UserError(
            f"The study has no scheme {min(unknown)}. It has {', '.join(study.schemes)}."
        )
    schemes = {name: study.schemes[name] for name in chosen} | ({_YOURS: ""} if yours.keys else {})
    if not schemes:
        raise UserError(
            "schemes=[] leaves nothing to run, unless you give an aggregator or payload."
        )
    if "study.sweep" in options.request.keys and not any(
        isinstance(scheme, str) for scheme in schemes.values()
    ):
        raise UserError(
            f"study.sweep would do nothing, since {' and '.join(schemes)} have points of their "
            f"own. Give those as study.schemes.{next(iter(schemes))}=[…]."
        )
    for seed in dict.fromkeys(options.seeds):
        for name, scheme in schemes.items():
            given = passed if name == _YOURS and yours.keys else common
            shared, points = (scheme, study.sweep) if isinstance(scheme, str) else ("", scheme)
            if swept := set(given.keys) & _swept_keys(points):
                raise UserError(
                    f"The study sweeps {min(swept)}. Give its points as study.sweep=[…]."
                )
            if not isinstance(scheme, str):
                points = _on_each_data(points, study.sweep)
            for point in dict.fromkeys(points):
                words = _merged([study.options, shared, point], given)
                folder = f"{name}-{digest([words, given.values])}-seed{seed}"
                words += [f"seed={seed}", f"out={options.out_folder() / folder}"]
                yield _Job(name, point, run_options(replace(given, words=words)))


def _on_each_data(points: Sequence[str], sweep: Sequence[str]) -> tuple[str, ...]:
    """A scheme's own points, on each of the sweep's data, so that it is drawn beside its like."""
    stated = {key_of(word) for point in points for word in _words(point)} | {"task.steps"}
    keys = {key for key in _swept_keys(sweep) if key.startswith(_OF_THE_DATA)} - stated
    data = ([word for word in _words(own) if key_of(word) in keys] for own in sweep)
    return tuple(" ".join([point, *words]) for words in data for point in points)


def _require_equal_steps(jobs: Sequence[_Job]) -> None:
    """A scheme that trains for longer would seem the better one."""
    totals = defaultdict[str, set[int]](set)
    for scheme, _, run in jobs:
        each = run.config["training" if run.trains_detector else "task"].get("steps")
        totals[scheme].add(run.rounds * (each or 1))
    for (first, own), (second, other) in pairwise(totals.items()):
        if own != other:
            raise UserError(
                f"Every scheme must take the same steps in all, but {first} would take "
                f"{sorted(own)} and {second} {sorted(other)}. Change the steps with the rounds, "
                "or leave one out with schemes=[…]."
            )


def run_options(request: Request) -> Any:
    """As jobs of a sweep, which collect each dataset once."""
    return options_for(replace(request, command="run", config_name=None), in_sweep=True)


def _swept_keys(points: Sequence[str]) -> set[str]:
    words = [set(_words(point)) for point in points]
    return set(map(key_of, set.union(*words) - set.intersection(*words)))


def _merged(texts: Sequence[str], given: Request) -> list[str]:
    """Of words with one key the last counts, and the request's own come after all."""
    words = {key_of(word): word for text in texts for word in _words(text)}
    return [word for key, word in words.items() if key not in given.keys] + list(given.words)


def _words(text: str) -> list[str]:
    try:
        return shlex.split(text.replace("\N{NO-BREAK SPACE}", " "))
    except ValueError as error:
        raise UserError(f"study: {text!r} cannot be read: {error}.") from None


def part_of(request: Request, groups: Sequence[str], wanted: bool = True) -> Request:
    """With only the options in these groups, or without them."""
    words = [word for word in request.words if (group_of(key_of(word)) in groups) == wanted]
    values = {k: v for k, v in request.values.items() if (group_of(k) in groups) == wanted}
    return replace(request, words=words, values=values)
