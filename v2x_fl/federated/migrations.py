"""Bring the settings in an older run.json up to date, so that the run can carry on."""

from typing import Any

# Under these values format 2 does what format 1 did.
_ADDED_IN_2: dict[str, dict[str, Any]] = {
    "": {"vehicles_per_round": None},  # at the top
    "v2x_fl.wireless.link.Link": {
        "server_power_dbm": None,
        "phase_bits": None,
        "miss_probability": 0.0,
        "bandwidth_hz": 10e6,
    },
    "v2x_fl.wireless.channels.Rayleigh": {
        "correlation": 1.0,
        "delay_s": 0.0,
        "speed_mps": None,
        "carrier_ghz": 5.9,
        "round_s": 3.0,
        "spread_db": 0.0,
    },
}


def began_in_format_1(record: dict[str, Any]) -> bool:
    """Such a run keeps that format's defaults: whole models, and intensities as they are stored."""
    return record.get("began_in_format", 1) == 1


def scheduled_rounds(record: dict[str, Any]) -> int:
    """The `rounds` that the run was begun with."""
    return record.get("scheduled_rounds", record["settings"]["rounds"])


def upgraded(settings: Any, key: str = "") -> Any:
    """Settings of the current format come back unchanged."""
    if (key, settings) == ("payload", "model"):
        return {"_target_": "v2x_fl.federated.payloads.WholeModel"}
    if not isinstance(settings, dict):
        return settings
    added = _ADDED_IN_2.get(settings.get("_target_", key), {})
    return added | {name: upgraded(value, name) for name, value in settings.items()}
