"""Split a dataset among vehicles, import one in another layout, or export a run's models."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import Field

from v2x_fl.common.settings import Count, NonNegative, PositiveCount
from v2x_fl.errors import UserError
from v2x_fl.kitti.conventions import DatasetOptions
from v2x_fl.kitti.discovery import find_fleet
from v2x_fl.kitti.writer import new_dataset
from v2x_fl.pipeline.config.options import DataFolder, Folder, Options
from v2x_fl.pipeline.progress import Progress
from v2x_fl.runs.folder import Run


class ConvertOptions(Options):
    """The options of `convert`."""

    command: ClassVar[str] = "convert"

    data: DataFolder | None
    vehicles: PositiveCount | None
    skew: Annotated[NonNegative, Field(le=100)]
    seed: Count
    classes: dict[str | int, str] | None
    dataset: DatasetOptions
    run: Folder | None
    importer: Callable[..., Iterator[tuple[int, int]]]

    @classmethod
    def idle_options(cls, config: dict[str, Any], unresolved: dict[str, Any]) -> dict[str, str]:
        idle = ("vehicles", "skew", "seed", "classes") if config["run"] else ()
        return dict.fromkeys(idle, "run=DIR exports models")


@dataclass(frozen=True)
class Converted:
    """The folder that was written, and for a dataset each vehicle's train and val frames."""

    path: Path
    counts: list[dict[str, object]]


def convert(options: ConvertOptions, progress: Progress) -> Converted:
    """Into a new or empty folder. The source is never changed."""
    out = options.out_folder()
    if options.run:
        from v2x_fl.pipeline.export import export  # brings in torch, which takes seconds

        export(Run(options.run), options.data, options.dataset, out, progress)
        return Converted(out, [])
    if options.data:
        return _make_fleet(options, options.data, out, progress)
    raise UserError("`v2x-fl convert` needs data=DIR to split or import, or run=DIR.")


def _make_fleet(options: ConvertOptions, data: Path, out: Path, progress: Progress) -> Converted:
    classes = {str(old): new for old, new in (options.classes or {}).items()}
    how = options.vehicles, options.skew, options.seed, classes, options.dataset
    with new_dataset(out, data) as staging, progress("Convert", "frames") as report:
        for done, total in options.importer(data, staging, *how):
            report(done, total)
    counts: list[dict[str, object]] = [
        {"vehicle": name, "train": len(layout.ids["train"]), "val": len(layout.ids["val"])}
        for name, layout in find_fleet(out).items()
    ]
    return Converted(out, counts)
