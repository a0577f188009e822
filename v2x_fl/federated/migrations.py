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

# Of the link's model. A run records the one that it began under; up to 0.2.0 none, which means 1.
LINK_REVISION = 2
_NOISE_KEYS = ("server_noise_dbm", "vehicle_noise_dbm")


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


def with_fixed_noise(settings: Any) -> Any:
    """As 0.2.0 stored the same command: its default noise was −90 dBm at any bandwidth."""
    if not isinstance(settings, dict):
        return settings
    return {
        key: -90 if key in _NOISE_KEYS and value is None else with_fixed_noise(value)
        for key, value in settings.items()
    }


def link_revision(record: dict[str, Any]) -> int:
    return record.get("link_revision", 1)


def mended_faults(record: dict[str, Any]) -> list[str]:
    """The faults of an earlier link that shaped this run's numbers."""
    aggregator = upgraded(record["settings"])["aggregator"]
    if link_revision(record) == LINK_REVISION or "link" not in aggregator:
        return []
    link, channel = with_fixed_noise(aggregator["link"]), aggregator.get("channel", {})
    is_aged = channel.get("correlation", 1) < 1 or channel.get("delay_s")
    has_feedback = aggregator.get("payload", {}).get("feedback")
    faults = {
        "the channel's ageing and estimates were biased": is_aged,
        "feedback added error after missed rounds": has_feedback and link.get("miss_probability"),
        "noise did not follow link.bandwidth_hz": link.get("bandwidth_hz", 10e6) != 10e6
        and -90 in map(link.get, _NOISE_KEYS),
        "broadcasts were billed at the relay's power (airtime and energy only)": (
            link.get("server_power_dbm") is None and not began_in_format_1(record)
        ),
    }
    return [fault for fault, applies in faults.items() if applies]
