"""Each published table: its page, its rows, and the commands that fill them."""

import itertools

import yaml

from figures.jobs import ROOT, job
from figures.layout import Cell, Table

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
    return [Cell(jobs, ("airtime_ms",), "3"), Cell(jobs, ("joules",), "3")]


def code(options):
    return f"`{options}`" if options else "The default"


def on_real(jobs, name):
    line = f"evaluate data=REAL/{name} split=all common=true"
    return ap(tuple(job(line, run=own) for own in jobs), "bev")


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


def detectors():
    header = ("Options", "AP", "Worst vehicle", "Backwards, %", "Real CARLA", "Real KITTI")
    rows = [
        [
            *(code(options), ap(jobs := runs(options)), ap(jobs, "worst")),
            Cell(jobs, ("backwards",)),
            *(on_real(jobs, name) for name in ("carla_fleet", "kitti")),
        ]
        for options in ("", "rounds=16", "model=pointpillars_small", "experiment=long")
    ]
    return Table("results", header, rows)


def parts():
    without = {
        "Nothing": "",
        "The refiner": "model.refiner_channels=0",
        "Muon": "training.optimiser=adamw training.learning_rate=6e-3",
        "More pasted cars, on the road": "training.augmentation.fill_to.Car=20 "
        "training.augmentation.paste_on_road=false",
        "Levelling": "model.level_road=false",
    }
    whole = runs("rounds=40")
    rows = [
        [
            *(label, code(options) if options else ""),
            *(ap(jobs := runs(f"rounds=40 {options}")), ap(jobs, against=whole)),
            Cell(jobs, ("backwards",)),
        ]
        for label, options in without.items()
    ]
    return Table("results", ("Without", "Options", "AP", "Against the whole", "Backwards, %"), rows)


def diverse():
    federated = runs("", DIVERSE)
    rows = {
        "Federated": federated,
        "Each vehicle alone": runs(f"{ALONE} training.steps=24", DIVERSE),
        "Pooled": runs(f"{ALONE} training.pooled=true executor.threads_per_update=1", DIVERSE),
        "Federated, on 1% of the frames": runs("keep_labels=4", DIVERSE),
    }
    places = {"home": "At home", "worst": "Worst at home", "away": "In others' regions"}
    places |= {"unseen": "Unseen town"}
    lines = [
        [label, ap(jobs), ap(jobs, against=federated), *(ap(jobs, place) for place in places)]
        for label, jobs in rows.items()
    ]
    return Table("results", ("", "All regions", "Against federated", *places.values()), lines)


def algorithms():
    whole, plain = runs("", DIVERSE), runs("rounds=98 algorithm=fedavg", DIVERSE)
    rows = [
        [
            *(code(name), ap(jobs := runs(f"rounds=98 algorithm={name}", DIVERSE))),
            *(ap(jobs, against=plain), ap(jobs, against=whole), *costs(jobs)),
        ]
        for name in ("fedavg", "fedprox", "fedavgm", "fedadam", "scaffold")
    ]
    header = ("`algorithm`", "All regions", "Against `fedavg`", "Against `fedavg` in 140 rounds")
    return Table("results", (*header, "Airtime, ms", "Energy, J"), rows)


def tiers():
    one = "experiment=street rounds=5 training.steps=168"
    rows = {"One": one, "Four": f"{one} aggregator=tiers aggregator.cloud_every=1"}
    return compared("results", "Units", rows, with_costs=True)


def _study(name):
    """Its options, and each scheme's at each of its points."""
    study = yaml.safe_load((ROOT / f"conf/study/{name}.yaml").read_text("utf-8"))
    return study["options"], {
        scheme: own if isinstance(own, list) else [_merged(point, own) for point in study["sweep"]]
        for scheme, own in study["schemes"].items()
    }


def _merged(*lines):
    """Of an option that is given twice, the later."""
    return " ".join({word.partition("=")[0]: word for word in " ".join(lines).split()}.values())


def study(name):
    shared, schemes = _study(name)
    world = " ".join(w for w in shared.split() if w.startswith(("scenario.", "recording.")))
    shared = " ".join(word for word in shared.split() if word not in world.split())
    points = dict.fromkeys(itertools.chain(*schemes.values()))
    rows = {code(own): _merged(shared, own) for own in points}
    return compared("baselines", "Options", rows, world, with_costs=True)


def mnist():
    shared, schemes = _study("mnist")

    def line(options):
        jobs = tuple(job(f"train {_merged(shared, options)} seed={s}") for s in SEEDS)
        return Cell(jobs, ("test_error", "airtime_ms"), "3")

    swept = {name: points for name, points in schemes.items() if len(points) > 1}
    rounds = [own.split()[0].removeprefix("rounds=") for own in next(iter(swept.values()))]
    rows = [[code(name), *map(line, points)] for name, points in swept.items()]
    return Table("baselines", ("Rounds", *rounds), rows)


def power():
    rows = ["aggregator=ideal"]
    rows += [f"payload=model link.power_dbm={dbm}" for dbm in (-10, -20)]
    rows += [f"link.power_dbm={dbm}" for dbm in (-55, -63)]
    return compared("wireless", "Options", rows)


def street():
    ideal = runs("aggregator=ideal")
    rows = [
        [
            *(code(channel), ap(jobs := runs(f"link=street channel={channel}"))),
            *(ap(jobs, against=ideal), *costs(jobs)),
            *(Cell(jobs, (key,), ".0f") for key in ("overheads", "sending")),
        ]
        for channel in ("urban", "raytraced")
    ]
    header = ("`channel`", "AP", "Against `ideal`", "Airtime, ms", "Energy, J")
    return Table("wireless", (*header, "Overheads, %", "Vehicles that send, %"), rows)


def speed():
    short, speeds_mps = "channel=urban rounds=40 channel.round_s=3", (1, 10, 30)
    rows = [
        [code(link), *(ap(runs(f"{short} link={link} channel.speed_mps={v}")) for v in speeds_mps)]
        for link in ("street", "one_design")
    ]
    return Table("wireless", ("`link`", *(f"{v} m/s" for v in speeds_mps)), rows)


def labels():
    none = "labels=self keep_labels=0"
    noise = "labelling.pose_noise_m=0.2 labelling.pose_noise_deg=0.2"
    rows = {
        "All 1,800 frames": "",
        "None": none,
        "None, with pose noise": f"{none} {noise}",
        "None, each vehicle labels alone": f"{none} labelling=alone",
        "None, plain self-training": f"{none} labelling=plain",
        "Four frames a vehicle": "keep_labels=4",
        "Those, and the fleet's": "keep_labels=4 labels=self",
    }
    lines = [
        [
            *(label, code(options), ap(jobs := runs(options)), ap(jobs, against=runs(none))),
            *(ap(jobs, key) for key in ("precision", "recall")),
        ]
        for label, options in rows.items()
    ]
    header = ("Train labels", "Options", "AP", "Against none", "Labels' precision", "Recall")
    return Table("labels", header, lines)


def adapting():
    def adapted(options):
        return tuple(
            job(
                f"run {options} seed={s}",
                data=job(f"collect scenario.lidar.channels=16 seed=1{s}"),
                init=own,
            )
            for s, own in zip(SEEDS, runs(), strict=True)
        )

    own, given = adapted("labels=self keep_labels=0"), adapted("")
    rows = [
        ["Before", ap(own, "new before"), "", ap(own, "old before")],
        ["Adapted with no labels", ap(own), ap(own, against=given), ap(own, "old after")],
        ["Fine-tuned on all labels", ap(given), "", ap(given, "old after")],
    ]
    return Table("labels", ("", "New town", "Against all labels", "Old town, on 64 lines"), rows)


def fusion():
    def fused(scenario, options):
        return tuple(
            job(
                f"evaluate {options} seed={s}",
                run=own,
                data=job(f"collect recording=cooperation scenario={scenario} seed=1{s}"),
            )
            for s, own in zip(SEEDS, runs(), strict=True)
        )

    def radio(noise, delay_s):
        words = (
            f"fusion.pose_noise_m={noise} fusion.pose_noise_deg={noise} fusion.delay_s={delay_s}"
        )
        return f"{noise} m, {noise}°, {1000 * delay_s:.0f} ms", words

    exact, noisy = ("None", ""), radio(0.6, 0.1)
    schemes = {
        "`ego`": ("fusion=ego", [exact]),
        "`late`": ("fusion=late", [exact, noisy, radio(2, 0.5)]),
        "`late`, `send_own_box=false`": ("fusion=late fusion.send_own_box=false", [noisy]),
        "`late`, `correct_poses=false`": ("fusion=late fusion.correct_poses=false", [noisy]),
        "[Plain suppression](extending.md#fusion), of float32 boxes": (
            "--config-dir examples/conf fusion=plain",
            [exact, noisy],
        ),
        "`early`": ("fusion=early", [exact, noisy]),
        "`early`, `points=all`": ("fusion=early fusion.points=all", [exact]),
    }
    rows = []
    for label, (options, radios) in schemes.items():
        for text, words in radios:
            rows.append(row := [label, text])
            both = ()
            for scenario in ("intersection", "platoon"):
                jobs = fused(scenario, f"{options} {words}")
                row += [ap(jobs, "bev"), ap(jobs, "bev", fused(scenario, "fusion=ego"))]
                both += jobs
            row.append(Cell(both, ("message_bytes",), "3"))
    header = ("Fusion", "Pose noise and delay", "`intersection`", "Against `ego`", "`platoon`")
    return Table("cooperation", (*header, "Against `ego`", "Bytes a message"), rows)


def solvers():
    rows = []
    for antennas, vehicles, spread_db in [
        *((8, 10, 0), (8, 4, 0), (16, 4, 0), (32, 4, 0), (64, 4, 0)),
        *((500, 4, 0), (500, 32, 0), (500, 32, 20)),
    ]:
        names, dbm = (
            ("agp,agp_refined", 14.771) if antennas > 64 else ("agp,agp_refined,pam,joint", 10)
        )
        line = f"beamform solvers=[{names}] bound=true draws=100 vehicles={vehicles}"
        line += f" link.antennas={antennas} link.power_dbm={dbm} channel.spread_db={spread_db}"
        ratios = ("agp over agp_refined", "pam over joint", "agp_refined over rank-one bound")
        rows.append(
            [
                f"{antennas}, {vehicles}" + f", `channel.spread_db={spread_db}`" * bool(spread_db),
                *(
                    Cell((job(line),), (key,), ".1e")
                    for key in ("agp", "pam", "agp_refined", "joint")
                ),
                *(Cell((job(line),), (key,), ".3f") for key in ratios),
            ]
        )
    header = ("N, K", "`agp`", "`pam`", "`agp_refined`", "`joint`", "`agp` ÷ refined")
    return Table("solvers", (*header, "`pam` ÷ `joint`", "Refined ÷ bound"), rows)


TABLES = {
    "detectors": detectors(),
    "aggregation": compared(
        "results",
        "Options",
        [
            *("aggregator=ideal", "", "solver=fixed", "aggregator=digital", "payload=model"),
            *("payload=model solver=fixed", "aggregator=none"),
        ],
        with_costs=True,
    ),
    "parts": parts(),
    "diverse": diverse(),
    "algorithms": algorithms(),
    "tiers": tiers(),
    "solvers": solvers(),
    "power": power(),
    "street": street(),
    "speed": speed(),
    "weak_link": compared(
        "wireless", "Options", ["aggregator=ideal", "solver=agp_refined", "solver=agp"], WEAK
    ),
    "mnist": mnist(),
    **{f"study_{name}": study(name) for name in ("street", "fleet", "power")},
    "labels": labels(),
    "adapting": adapting(),
    "fusion": fusion(),
}
