"""The paper's claims, beside the numbers in the CSV files of `reproduce`."""

from collections import defaultdict
from statistics import median

from figures.cells import ap, runs, said
from figures.jobs import job
from figures.layout import Sentence, Table


def _bound(rows, _):
    ratios = defaultdict(list)
    for row in rows:
        bound, loss, least = (float(row[key]) for key in ("bound", "loss", "least_loss"))
        ratios[row["task"]].append((bound - least) / (loss - least))
    for task, own in ratios.items():
        yield from ((f"{task} {pick.__name__}", pick(own)) for pick in (min, max))


def _convergence(rows, _):
    outer = [row for row in rows if row["loop"] == "outer"]
    for step in ("0", "5", "20", "40"):
        yield f"PAM after {step}", median(float(row["mse"]) for row in outer if row["step"] == step)


def _schemes(rows, _):
    last = {(row["model"], row["scheme"]): row for row in rows}
    for (model, scheme), row in last.items():
        yield f"{scheme} {model} test error", float(row["test_error"])
        if row["mse"]:
            yield f"{scheme} mse", float(row["mse"])
    sdr, pam = (float(last["noise", name]["solve_s"]) for name in ("SDR", "PAM"))
    yield "SDR time over PAM", sdr / pam


def _antennas(rows, _):
    cells = defaultdict(list)
    for row in rows:
        for key in ("mse", "solve_s"):
            cells[row["solver"], key, row["antennas"]].append(float(row[key]))
    for (solver, key, antennas), own in cells.items():
        if solver in ("SDR", "PAM", "Baseline") and antennas in ("8", "64"):
            yield f"{solver} {key} at {antennas}", median(own) / median(cells["AGP", key, antennas])


READERS = {
    "figure2.csv": _bound,
    "figure3.csv": _convergence,
    "figure4.csv": _schemes,
    "figure5.csv": _antennas,
}


def claims():
    def found(words, *keys):
        return said(words, (job("reproduce figure=[2,3,4,5]"),), *keys)

    def tested(words, model, *schemes):
        return found(words, *(f"{own} {model} test error" for own in schemes))

    holds = found("It is at least {} times the excess loss", "Linear regression min")
    loose = found("It is {} to {} times the excess loss", "MNIST CNN min", "MNIST CNN max")
    settling = "The median error is {} at the start, {} after 5, {} after 20, and {} after 40"
    noisy = "Under Gaussian noise the test error is {}"
    matched = "Their link errors are {} and {}, and SDR takes {} times as long"
    faster = "It is {} times as fast as SDR at N = 8; as PAM, {} times at N = 8 and {} at N = 64"
    times = "SDR solve_s at 8", "PAM solve_s at 8", "PAM solve_s at 64"
    finer = "By {} times at N = 8, and {} at N = 64"
    by_solver = ap(runs("payload=model")), ap(runs("payload=model solver=fixed"))
    rows = [
        ["2", "The bound holds for regression", holds, "Yes"],
        ["2", "It is slightly looser for the CNN", loose, "No"],
        [
            *("3", "PAM settles within 20 outer rounds"),
            *(found(settling, *(f"PAM after {step}" for step in (0, 5, 20, 40))), "Yes"),
        ],
        ["4", "The baseline diverges", tested(f"It stalls. {noisy}", "noise", "Baseline"), "No"],
        [
            *("4", "Fixed beamforming stalls"),
            *(tested(noisy + ", and {} for the exact mean", "noise", "Fixed", "Exact average"),),
            "Yes",
        ],
        [
            *("4", "PAM matches SDR in far less time"),
            *(found(matched, "PAM mse", "SDR mse", "SDR time over PAM"), "Yes"),
        ],
        [
            *("4", "The CNN learns under PAM and SDR"),
            found(
                noisy + " and {}. Over the link it is {} and {}",
                *(f"{own} {m} test error" for m in ("noise", "link") for own in ("PAM", "SDR")),
            ),
            "Under noise",
        ],
        ["5", "AGP is a hundred times as fast as PAM and SDR", found(faster, *times), "For SDR"],
        [
            *("5", "AGP is far more accurate than the baseline"),
            *(found(finer, "Baseline mse at 8", "Baseline mse at 64"), "Yes"),
        ],
        [
            *("6, 7", "AGP gives a much higher AP than fixed beamforming"),
            *(Sentence("{} against {}, at IoU 0.5 / 0.7", by_solver), "For its payload"),
        ],
    ]
    return Table("paper", ("Figure", "The paper", "Measured", "Holds?"), rows)
