"""Every command as a whole process, on a small input and on ten times that, cold and warm."""

import shutil

from benchmarks.timing import COMMAND, heading, row, run

# Neither this scenario nor this seed was tuned on.
SCENE = "scenario=intersection seed=77 recording.train_s={n}0 recording.val_s={n}0"
REGIONS = "experiment=diverse seed=77 recording.train_s={region_s} recording.val_s={region_s}"
MOVING = "task.vehicles=4 link=street channel=urban drive={collect}"
# A name, what grows at n = 1 and n = 10, and the words. Later ones read what earlier ones wrote.
CASES = (
    ("--help", "", "--help"),
    ("run --help", "", "run --help"),
    ("collect", "80 frames", f"collect {SCENE}"),
    ("inspect", "80 frames", "inspect data={collect}"),
    ("convert", "20 frames", "convert data={collect}/vehicle_0"),
    ("train", "3 rounds", "train data={collect} rounds={rounds}"),
    ("evaluate", "40 frames", "evaluate run={train}"),
    ("label", "80 frames", "label run={train} keep_labels=0"),
    ("evaluate fusion=late", "40 frames", "evaluate run={train} fusion=late"),
    ("evaluate fusion=early", "40 frames", "evaluate run={train} fusion=early"),
    (
        "train labels=self",
        "3 rounds",
        "train data={collect} rounds={rounds} labels=self keep_labels=0",
    ),
    ("train link=street", "10 rounds", f"train task=mnist rounds={{n}}0 {MOVING}"),
    (
        "train aggregator=tiers",
        "10 rounds",
        f"train task=mnist rounds={{n}}0 {MOVING} aggregator=tiers",
    ),
    ("train algorithm=scaffold", "10 rounds", "train task=mnist rounds={n}0 algorithm=scaffold"),
    ("controls", "1 round", "controls data={collect} rounds={n} training.steps=1 seeds=[77]"),
    ("compare", "4 runs", "compare schemes=[cotaf] seeds={seeds}"),
    ("convert run=", "80 frames", "convert run={published} data={collect}"),
    ("collect experiment=diverse", "8 s a split", f"collect {REGIONS}"),
    ("run", "80 frames, 3 rounds", f"run {SCENE} rounds={{rounds}}"),
    ("train task=mnist", "10 rounds", "train task=mnist rounds={n}0"),
    ("score", "40 frames", "score labels={scored}/labels detections={scored}/detections"),
    ("report", "that run", "report runs={run}"),
    ("report, comparing", "2 runs", "report runs={sweep}"),
    ("view png=true", "that run", "view run={run} png=true"),
    ("beamform", "400 antennas", "beamform link.antennas={antennas} solver=agp_refined"),
    ("beamform, comparing", "20 draws", "beamform solvers=[agp,agp_refined] draws={draws}"),
    ("rate", "10 devices", "rate signal_var=9 noise_var=1 devices={n}0 distortion=1"),
    ("rate run=", "3 rounds", "rate run={train}"),
    ("reproduce figure=3", "10 draws", "reproduce figure=3 effort={effort}"),
)


def main(scratch):
    heading("command", "small input", *["cold (s)", "warm (s)", "peak (GB)"] * 2)
    values = {n: _values(n, scratch / str(n)) for n in (1, 10)}
    for name, small, words in CASES:
        cells = []
        for n, known in values.items() if small else [(1, {})]:
            if name == "score":
                _gather(known["collect"], known["evaluate"], known["scored"])
            kernels, out = scratch / f"kernels {name} {n}", scratch / str(n) / name
            command = [word.format(n=n, **known) for word in words.split()]
            command += [f"out={out}"] if small and name != "inspect" else []
            children = []
            for _ in range(2):
                shutil.rmtree(out, ignore_errors=True)
                children.append(run(COMMAND, *command, kernels=kernels))
            known[name] = out
            cells += [children[0].wall_s, children[1].wall_s, children[1].peak_gb]
        row(f"`{name}`", small, *cells, *[""] * (6 - len(cells)))


def _values(n, folder):
    sweep = ["task=regression", "rounds=20", f"seed=range({n})", "aggregator=ideal,aircomp"]
    run(COMMAND, "train", "--multirun", *sweep, f"out={folder}/sweep")
    sizes = {"rounds": 3 * n, "antennas": 400 * n, "draws": 20 * n, "effort": n / 10}
    sizes |= {"region_s": 8 * n, "seeds": str(list(range(77, 77 + n))).replace(" ", "")}
    small = ["experiment=smoke", "model=pointpillars", "rounds=1", "scenario.vehicles=1"]
    run(COMMAND, "run", *small, f"out={folder}/published")
    return sizes | {
        "published": folder / "published",
        "sweep": folder / "sweep",
        "scored": folder / "scored",
    }


def _gather(data, evaluation, out):
    """Every vehicle's labels and detections, as one pair of folders."""
    for kind in ("labels", "detections"):
        (out / kind).mkdir(parents=True)
    for number, path in enumerate(evaluation.glob("detections/*/*.txt")):
        labels = data / path.parent.name / "training/label_2" / path.name
        shutil.copyfile(labels, out / f"labels/{number}.txt")
        shutil.copyfile(path, out / f"detections/{number}.txt")
