"""`train` with the full SECOND as the fleet grows, and Ray beside threads. Needs 25 GB of disk."""

import shutil

from benchmarks.timing import COMMAND, heading, row, run

# One step a round, so that all that is not training weighs as much as it ever can.
FULL = ["model=second", "training.steps=1", "training.batch_size=1", "rounds=3"]


def main(scratch):
    def train(vehicles, *options):
        data, out = scratch / str(vehicles), scratch / "run"
        scene = ["experiment=smoke", "seed=77", f"scenario.vehicles={vehicles}"]
        run(COMMAND, "collect", *scene, f"out={data}")
        child = run(COMMAND, "train", *options, f"data={data}", f"out={out}")
        checkpoint_gb = (out / "checkpoints/latest.npz").stat().st_size / 1e9
        shutil.rmtree(out)
        return child.wall_s, child.peak_gb, checkpoint_gb

    train(4, *FULL)  # compiles
    heading("vehicles", "a round", "s", "s an update", "peak (GB)", "checkpoint (GB)")
    for vehicles, sampled in ((4, 4), (16, 16), (32, 32), (64, 64), (64, 8)):
        wall_s, *sizes_gb = train(vehicles, *FULL, f"vehicles_per_round={sampled}")
        row(vehicles, sampled, wall_s, wall_s / sampled / 3, *sizes_gb)
    print()
    heading("executor", "4 vehicles, 20 rounds of the demo (s)")
    for executor in ("local", "ray"):
        row(f"`{executor}`", train(4, "rounds=20", f"executor={executor}")[0])
