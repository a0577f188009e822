"""The tables of detectors, fleets that differ, labels and fusion."""

from figures.cells import ALONE, DIVERSE, SEEDS, ap, code, costs, runs
from figures.jobs import job
from figures.layout import Cell, Table


def on_real(jobs, name):
    line = f"evaluate data=REAL/{name} split=all common=true"
    return ap(tuple(job(line, run=own) for own in jobs), "bev")


def detectors():
    header = ("Options", "AP", "Worst vehicle", "Backwards, %")
    header += ("Real CARLA, bev", "Real KITTI, bev")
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
            Cell(jobs, ("backwards",)),
            *(ap(jobs, key) for key in ("precision", "recall")),
        ]
        for label, options in rows.items()
    ]
    header = ("Train labels", "Options", "AP", "Against none", "Backwards, %")
    return Table("labels", (*header, "Labels' precision", "Recall"), lines)


def passes():
    jobs = runs("labels=self keep_labels=0")
    rows = [
        [
            *(n, Cell(jobs, (f"labels in {n}",), ",.0f")),
            *(ap(jobs, f"{kind} in {n}") for kind in ("precision", "recall")),
        ]
        for n in "012"
    ]
    return Table("labels", ("Pass", "Labels a vehicle", "Precision", "Recall"), rows)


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


def all_round():
    world = "scenario.lidar.horizontal_fov_deg=360 scenario.roadside_lidar=true"
    trained = runs("aggregator=ideal rounds=70", world)

    def fused(lidars, options):
        drive = f"collect recording=cooperation scenario=intersection {lidars}"
        return tuple(
            job(f"evaluate {options} seed={s}", run=own, data=job(f"{drive} seed=1{s}"))
            for s, own in zip(SEEDS, trained, strict=True)
        )

    noisy = "fusion=late fusion.pose_noise_m=0.6 fusion.pose_noise_deg=0.6 fusion.delay_s=0.1"
    rows = []
    for label, lidars in (("360°", world.split()[0]), ("360° and roadside", world)):
        ego, late = fused(lidars, "fusion=ego"), fused(lidars, "fusion=late")
        gains = (ap(jobs, "bev", ego) for jobs in (late, fused(lidars, noisy)))
        rows.append([label, ap(ego, "bev"), *gains, Cell(late, ("message_bytes",), "3")])
    header = ("LiDARs", "`ego`", "`late` gains", "At 0.6 m, 0.6°, 100 ms", "Bytes a message")
    return Table("cooperation", header, rows)
