"""Each published table, by the name of its mark in docs/."""

from figures import learning, paper, radio
from figures.cells import compared

TABLES = {
    "detectors": learning.detectors(),
    "aggregation": compared(
        "results",
        "Options",
        [
            *("aggregator=ideal", "", "solver=fixed", "aggregator=digital", "payload=model"),
            *("payload=model solver=fixed", "aggregator=none"),
        ],
        with_costs=True,
    ),
    "parts": learning.parts(),
    "diverse": learning.diverse(),
    "algorithms": learning.algorithms(),
    "tiers": radio.tiers(),
    "solvers": radio.solvers(),
    "power": radio.power(),
    "street": radio.street(),
    "airtime": radio.airtime(),
    "speed": radio.speed(),
    "weak_link": radio.weak_link(),
    "mnist": radio.mnist(),
    "study_street": radio.study("street", ["rounds=6"]),
    "study_fleet": radio.study("fleet"),
    "study_power": radio.study(
        "power",
        [
            *(f"payload=masked link.power_dbm={dbm}" for dbm in (-63, -60)),
            *(f"aggregator.repeats=4 link.power_dbm={dbm}" for dbm in (-66, -60)),
            "aggregator=cotaf link.power_dbm=-66",
        ],
    ),
    "bits": radio.bits(),
    "assumptions": radio.assumptions(),
    "claims": paper.claims(),
    "labels": learning.labels(),
    "passes": learning.passes(),
    "adapting": learning.adapting(),
    "fusion": learning.fusion(),
    "all_round": learning.all_round(),
}
