"""run.json: what a run was made with, and how far it has come."""

from typing import Any

from v2x_fl.common.settings import Device, Precision, Settings
from v2x_fl.kitti.region import Region


class Provenance(Settings):
    """What shapes a run's result besides its options. It may not change when the run carries on.

    None stands for something that the run did not record.

    Attributes:
        fingerprint: a digest of each vehicle's data.
        scans: checksums of the train and the val scans, by split and then by vehicle. Under
            `labels=self`, those of the poses too.
        conventions: how each vehicle's files were read.
        init: a digest of the model that it started from.
        sources: a digest of each module of the user's own plug-ins.
        channels: a digest of the channels of every round.
        ageing: the same after their ageing, where they have any.
    """

    fingerprint: dict[str, str]
    scans: dict[str, dict[str, int]] | None = None
    conventions: dict[str, dict[str, Any]] | None = None
    init: str | None
    sources: dict[str, str] | None = None
    channels: str | None = None
    ageing: str | None = None
    device: Device
    precision: Precision


class RunRecord(Provenance):
    """All that a run stores about itself.

    Attributes:
        id: a digest of the settings and the data, which ties an evaluation to these models.
        complete: whether training reached its last round.
        settings: the options that shape the result. Our components stand under stable names.
        decided: the dotted keys of the settings that were left as null, and that the data set.
        unused: the settings that neither the task, the aggregator nor the algorithm takes.
        metrics: the names of the task's scores, the headline first.
        scheduled_rounds: the length of the learning-rate schedule. More may have been played.
        data: the data's folder, relative to the run if it lies inside.
        collected: the settings that made the data, if `collect` did.
        samples: each vehicle's number of training samples.
        region: where the run's own AP counts objects.
        threads: of each local update. Results repeat bit for bit only at the same number.
        began_in_format: the format of the record that the run began with.
        caveats: faults of the version that began the run, which its numbers keep.
    """

    id: str
    complete: bool
    settings: dict[str, Any]
    decided: tuple[str, ...]
    unused: tuple[str, ...]
    metrics: tuple[str, ...]
    scheduled_rounds: int
    data: str | None
    collected: dict[str, Any] | None = None
    vehicles: tuple[str, ...]
    samples: tuple[float, ...] = ()
    region: Region
    threads: int
    cpu: str
    versions: dict[str, str]
    began_in_format: int
    caveats: tuple[str, ...] = ()

    @property
    def rounds(self) -> int:
        """How many it has played, or is to play."""
        return int(self.settings["rounds"])

    @property
    def trains_detector(self) -> bool:
        """Whether its task takes `model`, so that its models are detectors."""
        return "model" not in self.unused

    def setting(self, dotted_key: str) -> Any:
        """Such as `link.power_dbm`. None if the run has no such setting."""
        value: Any = self.settings
        for key in dotted_key.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        return value
