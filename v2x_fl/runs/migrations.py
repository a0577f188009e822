"""Bring what earlier releases stored up to date. No other code knows their formats.

Format 1 is of 0.1.0, and format 2 of 0.2.0.
"""

import csv
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any

from v2x_fl.common.files import digest, read_text
from v2x_fl.runs.components import TARGETS, with_names, with_references, with_targets
from v2x_fl.runs.record import RunRecord
from v2x_fl.wireless.link import Link
from v2x_fl.wireless.rate import DigitalRate

if TYPE_CHECKING:
    from v2x_fl.federated.rounds import Federation

CHECKPOINT_OF_FORMAT_1 = "latest.safetensors"

_MOVED = {
    "v2x_fl.federated.digital.Digital": "digital",
    "v2x_fl.federated.digital.Float32": "float32",
    "v2x_fl.federated.executor.LocalExecutor": "local",
    "v2x_fl.federated.cluster.RayExecutor": "ray",
    "v2x_fl.tasks.detection.task.Training": "training",
    "v2x_fl.detector.config.SecondConfig": "second",
    "v2x_fl.wireless.channels.Urban": "urban_flat",
}
# Under these values format 2 does what format 1 did.
_ADDED_IN_2: dict[str, dict[str, Any]] = {
    TARGETS["link"]: {
        "server_power_dbm": None,
        "phase_bits": None,
        "miss_probability": 0.0,
        "bandwidth_hz": 10e6,
    },
    TARGETS["rayleigh"]: {
        "correlation": 1.0,
        "delay_s": 0.0,
        "speed_mps": None,
        "carrier_ghz": 5.9,
        "round_s": 3.0,
        "spread_db": 0.0,
    },
}
# Defaults up to format 2, which are null now.
_NULL_SINCE_3 = {
    "model.x_m": [0, 70.4],
    "model.max_voxels_train": 16_000,
    "model.max_voxels_test": 40_000,
    "model.max_proposals": 128,
    "region.x_m": [0, 70.4],
    "link.server_noise_dbm": -90,
    "link.vehicle_noise_dbm": -90,
}
# The same for format 3, by group. They are added where the group is one of ours.
_ADDED_IN_3: dict[str, dict[str, Any]] = {
    TARGETS["second"]: {"level_road": False, "refiner_channels": 0, "max_proposals": 128},
    TARGETS["training"]: {
        "optimiser": "adamw",
        "direction_weight": 0.2,
        "match_slack": 0,
        "align_road": False,
    },
    # The first three are stated, so that a later default cannot change a stored run.
    TARGETS["link"]: {"rf_chains": 1, "receiver": "solver", "downlink": "analog"}
    | Link(digital=DigitalRate(bound=True)).model_dump(include={"digital", "circuits", "ofdm"}),
    TARGETS["update"]: {"patience": 4, "downlink_error": 0.25},
    TARGETS["digital"]: {"patience": 4},
}
_AUGMENTATION_ADDED_IN_3 = {"paste_on_road": False, "min_points": 0}
# The options of second_small and of the recipes whose values have changed since format 2.
_NETWORK_CHANGED_IN_3 = (
    *("sparse_channels", "sparse_out_channels", "bev_channels", "upsampled_channels"),
    *("level_road", "refiner_channels"),
)
_RECIPE_CHANGED_IN_3 = (
    *("steps", "optimiser", "learning_rate", "box_weight", "match_slack", "align_road"),
    "warm_up_share",
    *(f"augmentation.{key}" for key in ("fill_to.Car", *_AUGMENTATION_ADDED_IN_3)),
)
_COLUMNS_UP_TO_2 = {
    *("round", "vehicle", "frames", "loss", "train_s", "mse_predicted", "mse_realised"),
    *("took_part", "unconstrained", "drift", "resynced", "modulo_share", "power_w", "energy_j"),
    *("uplink_bits", "downlink_bits", "analog_uses", "channel_uses", "airtime_s"),
    *("server_power_w", "server_energy_j"),
}
_DETECTORS_OPTIONS = ("model", "training", "init", "region", "dataset", "check_data")


def upgrade_record(stored: dict[str, Any], version: int, folder: Path) -> dict[str, Any]:
    """The fields of today's RunRecord, from those of the run.json in `folder`."""
    if version >= 3:
        return stored
    began = stored.get("began_in_format", 1)
    config = upgrade_config(stored["settings"])
    if began == 1:  # it learned from intensities as they were stored
        config["dataset"] = {"_target_": TARGETS["dataset"], "intensity_scale": "raw"}
    taken = {"task", "aggregator", *config["task"], *config["aggregator"]}
    optional = ("link", "channel", "solver", "payload", *_DETECTORS_OPTIONS)
    return stored | {
        "id": digest([stored["settings"], stored["fingerprint"]]),
        "settings": with_names(config),
        "decided": [
            key
            for key, default in _NULL_SINCE_3.items()
            for group, name in [key.split(".")]
            if config[group].get(name) == default
        ],
        "unused": [key for key in optional if key not in taken],
        "metrics": ["ap"] if "model" in taken else _scores_in(folder / "rounds.csv"),
        "scheduled_rounds": stored.get("scheduled_rounds", config["rounds"]),
        "began_in_format": began,
        "caveats": _link_faults(config, began) if "link" in taken else [],
    }


def upgrade_config(stored: dict[str, Any]) -> dict[str, Any]:
    """A run's config.yaml or its settings, which before format 3 had no `algorithm`."""
    stored = with_targets(with_names(stored, _MOVED))
    if "algorithm" in stored:
        return stored
    config = with_references(
        {"vehicles_per_round": None, "drive": None, "local_rounds": 0} | _with_options_of_2(stored)
    )
    config["algorithm"] = {"_target_": TARGETS["fedavg"]}
    for group in (group for group in config.values() if isinstance(group, dict)):
        group |= _ADDED_IN_3.get(group.get("_target_", ""), {})
        is_ours = group.get("_target_") in (TARGETS["update"], TARGETS["digital"])
        if is_ours and config.get("link", {}).get("miss_probability"):
            group["patience"] = None  # it acts only where rounds are missed
    if "training" in config:
        config["training"]["augmentation"] |= _AUGMENTATION_ADDED_IN_3
        if (mu := config["training"].pop("proximal_mu", 0)) and "training" in config["task"]:
            config["algorithm"] = {"_target_": TARGETS["fedprox"], "mu": mu}
    if config.get("task", {}).get("_target_") == TARGETS["detection"]:
        config["task"] |= {key: f"${{{key}}}" for key in ("region", "dataset", "check_data")}
    return config


def former_defaults(
    record: RunRecord, config: dict[str, Any], overridden: Collection[str]
) -> dict[str, Any]:
    """Options that a run keeps as they were when it began, under the command that began it."""
    kept: dict[str, Any] = {}
    if record.began_in_format < 3:
        keys = [f"training.{key}" for key in _RECIPE_CHANGED_IN_3]
        if record.setting("model.name") == config["model"].get("name") == "second_small":
            keys += [f"model.{key}" for key in _NETWORK_CHANGED_IN_3]
        kept = {key: value for key in keys if (value := record.setting(key)) is not None}
        if "digital" in config["link"]:
            kept["link.digital.bound"] = record.setting("link.digital.bound")
        for group in ("payload", "aggregator"):
            if "patience" in record.settings[group] and "patience" in config[group]:
                kept[f"{group}.patience"] = record.settings[group]["patience"]
    if record.began_in_format == 1:
        kept |= {"payload": {"_target_": TARGETS["model"]}, "dataset.intensity_scale": "raw"}
    return {key: value for key, value in kept.items() if key not in overridden}


def former_network(
    init: Path, config: dict[str, Any], overridden: Collection[str]
) -> dict[str, Any]:
    """The `model.*` options that make second_small the network of an earlier release's file."""
    init = min(init.glob("models/[!.]*.safetensors"), default=init)
    if config["model"].get("name") != "second_small" or init.suffix != ".safetensors":
        return {}
    from v2x_fl.common.tensors import read_tensors  # which brings in torch

    stored = read_tensors(init)[1].get("config", {})
    if stored.get("name") != "second_small" or "refiner_channels" in stored:
        return {}
    stored |= _ADDED_IN_3[TARGETS["second"]]
    keys = (key for key in _NETWORK_CHANGED_IN_3 if f"model.{key}" not in overridden)
    return {f"model.{key}": stored[key] for key in keys}


def upgrade_scoring(stored: dict[str, Any], wanted: dict[str, Any]) -> dict[str, Any]:
    """An evaluation.json is not held to what it did not yet record."""
    return {key: wanted[key] for key in ("scans", "conventions", "sources")} | stored


def upgrade_checkpoint(record: dict[str, Any]) -> dict[str, Any]:
    """The record in a .npz checkpoint."""
    return {"algorithm": [], "vehicle_states": [], "labels": [], "label_log": []} | record


def load_checkpoint_of_format_1(federation: "Federation", path: Path) -> None:
    """Its tensors are model.K/KEY, optimiser.K/PARAMETER/KEY and aggregator/KEY."""
    from v2x_fl.common.tensors import read_tensors
    from v2x_fl.federated.parameters import vector_of
    from v2x_fl.federated.private_state import pack  # these bring in torch

    tensors, record = read_tensors(path)
    owners, server = _by_owner(tensors), federation.server
    for number in range(len(federation.names)):
        model, moments = owners[f"model.{number}"], _by_owner(owners[f"optimiser.{number}"])
        server.models[number] = vector_of(model, federation.layout)
        federation.client_states[number] = pack(model, {"state": moments}, federation.layout)
    server.state = {key: tensor.numpy().copy() for key, tensor in owners["aggregator"].items()}
    server.rounds_done, federation.log = record["rounds_done"], record["log"]


def _scores_in(rounds: Path) -> list[str]:
    """The columns that are not ours. A task's are the ones that the first round may lack."""
    lines = read_text(rounds).splitlines()[:2] if rounds.exists() else []
    columns, first = [*csv.reader(lines), list[str](), list[str]()][:2]
    filled = {name for name, cell in zip(columns, first, strict=False) if cell}
    scores = [name for name in columns if name not in _COLUMNS_UP_TO_2]
    return sorted(scores, key=lambda name: (name in filled, name != "test_error"))


def _by_owner(tensors: dict[str, Any]) -> dict[str, dict[str, Any]]:
    owners: dict[str, dict[str, Any]] = defaultdict(dict)
    for name, tensor in tensors.items():
        owner, _, key = name.partition("/")
        owners[owner][key] = tensor
    return owners


def _with_options_of_2(node: Any, key: str = "") -> Any:
    if (key, node) == ("payload", "model"):
        return {"_target_": TARGETS["model"]}
    if not isinstance(node, dict):
        return node
    added = _ADDED_IN_2.get(node.get("_target_", ""), {})
    return added | {name: _with_options_of_2(value, name) for name, value in node.items()}


def _link_faults(config: dict[str, Any], began_in_format: int) -> list[str]:
    """Those of the link up to 0.2.0 that shaped this run's numbers."""
    link, channel = config["link"], config["channel"]
    has_feedback = "payload" in config["aggregator"] and config["payload"].get("feedback")
    faults = {
        "the channel's ageing and estimates were biased": channel.get("correlation", 1) < 1
        or channel.get("delay_s"),
        "feedback added error after missed rounds": has_feedback and link.get("miss_probability"),
        "noise did not follow link.bandwidth_hz": link.get("bandwidth_hz", 10e6) != 10e6
        and -90 in (link.get("server_noise_dbm"), link.get("vehicle_noise_dbm")),
        "broadcasts were billed at the relay's power (airtime and energy only)": (
            link.get("server_power_dbm") is None and began_in_format > 1
        ),
    }
    return [fault for fault, applies in faults.items() if applies]
