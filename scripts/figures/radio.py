"""The tables of links, schemes and solvers."""

import itertools

import yaml

from figures.cells import SEEDS, WEAK, ap, code, compared, costs, runs, said
from figures.jobs import ROOT, job
from figures.layout import Cell, Sentence, Table


def tiers():
    one = "experiment=street local_rounds=1 rounds=5 training.steps=168 payload=masked"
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


def study(name, left_out=()):
    """The demo's own runs stand for a study's 140 rounds without a radio, which are the same."""
    shared, schemes = _study(name)
    world = " ".join(w for w in shared.split() if w.startswith(("scenario.", "recording.")))
    shared = " ".join(word for word in shared.split() if word not in world.split())
    rows = {
        code(own): own.split()[0] if "rounds=140" in own else _merged(shared, own)
        for own in itertools.chain(*schemes.values())
        if not any(set(words.split()) <= set(own.split()) for words in left_out)
    }
    return compared("baselines", "Options", rows, world, with_costs=True)


def mnist():
    shared, schemes = _study("mnist")

    def trained(options):
        return tuple(job(f"train {_merged(shared, options)} seed={s}") for s in SEEDS)

    def line(options):
        return Sentence("{} ({})", (error(options), Cell(trained(options), ("airtime_ms",), "2")))

    def error(options):
        return Cell(trained(options), ("test_error",))

    swept = {name: points for name, points in schemes.items() if len(points) > 1}
    rounds = [own.split()[0].removeprefix("rounds=") for own in next(iter(swept.values()))]
    rows = [[code(name), *map(line, points)] for name, points in swept.items()]
    for name, label in (("ideal", "`ideal`, in 30 rounds"), ("alone", "Alone")):
        rows.append([Sentence(label + ": {}", (error(*schemes[name]),)), *[""] * len(rounds)])
    return Table("baselines", ("Rounds", *rounds), rows)


def power():
    rows = ["aggregator=ideal"]
    rows += [f"payload=model link.power_dbm={dbm}" for dbm in (-20, -30)]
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


def airtime():
    channels = [runs(f"link=street channel={name}") for name in ("urban", "raytraced")]
    shares = {"Analog uplink": "analog", "Digital downlink": "digital", "Pilots": "pilot"}
    shares |= {"Guards": "guard", "Sweeps": "sweep", "Control": "control"}
    rows = [
        [label, *(said("{}%", jobs, f"{key}_uses") for jobs in channels)]
        for label, key in shares.items()
    ]
    for label, whose in (("In all, the vehicles radiate and draw", ""), ("The server", "server_")):
        keys = f"{whose}energy_j", f"{whose}drawn_j"
        rows.append([label, *(said("{} and {} J", jobs, *keys) for jobs in channels)])
    return Table("wireless", ("", "`urban`", "`raytraced`"), rows)


def _renewed(jobs, world=""):
    """At that rate no weight moves, and only the batch norms' running statistics change."""
    renew = f"run {world} aggregator=none rounds=1 training.steps=80 training.learning_rate=1e-12"
    return tuple(
        job(f"{renew} seed={s}", **dict(own.inputs), init=own)
        for s, own in zip(SEEDS, jobs, strict=True)
    )


def speed():
    short, speeds_mps = "channel=urban rounds=40 channel.round_s=3", (1, 10, 30)
    by_link = {
        link: [runs(f"{short} link={link} channel.speed_mps={v}") for v in speeds_mps]
        for link in ("street", "one_design")
    }
    rows = [[code(f"link={link}"), *map(ap, own)] for link, own in by_link.items()]
    renewed = map(_renewed, by_link["one_design"])
    rows.append(["The same, with renewed statistics", *map(ap, renewed)])
    for options in ("aggregator=ideal", "aggregator=none"):
        rows.append([code(options), *[ap(runs(f"rounds=40 {options}"))] * len(speeds_mps)])
    return Table("wireless", ("Options", *(f"{v} m/s" for v in speeds_mps)), rows)


def weak_link():
    ideal = runs("aggregator=ideal", WEAK)
    rows = [[code("aggregator=ideal"), ap(ideal), "", ""]]
    for options in ("solver=agp_refined", "solver=agp"):
        jobs = runs(options, WEAK)
        rows.append([code(options), ap(jobs), ap(jobs, against=ideal), ap(_renewed(jobs, WEAK))])
    return Table("wireless", ("Options", "AP", "Against `ideal`", "With renewed statistics"), rows)


def _rates():
    return tuple(job("rate", run=own) for own in runs("aggregator=digital"))


def bits():
    rows = [
        ["`float32`", "32"],
        ["`digital`", Cell(_rates(), ("sent bits",), "3±")],
        ["The limit at that error", Cell(_rates(), ("least bits",), "3±")],
    ]
    return Table("digital", ("Scheme", "Uplink bits a value, for each vehicle"), rows)


def assumptions():
    fall = "{} bits a value in the first tenth of the rounds, and {} in the last. "
    fall += "The shared variance is {} and {} of a vehicle's own"
    tenths = (f"{own}_tenth {key}" for key in ("bits", "shared") for own in ("first", "last"))
    alike = "Between vehicles the correlation is {} in value, and {} in size"
    rows = [
        ["Gaussian values", said("The excess kurtosis is {}", _rates(), "excess_kurtosis")],
        ["Independent noise", said(alike, _rates(), "noise_correlation", "size_correlation")],
        ["Bits fall as the shared variance dies away", said(fall, _rates(), *tenths, style="3")],
    ]
    return Table("digital", ("The paper assumes", "On the demo"), rows)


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
