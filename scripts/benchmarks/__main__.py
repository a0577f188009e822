import argparse
import subprocess
import sys
import tempfile
from importlib import import_module
from pathlib import Path

PARTS = (
    "commands",
    "entries",
    "peers",
    "detector",
    "pillars",
    "gpu",
    "simulators",
    "solvers",
    "links",
    "street",
    "fusion",
    "fleet",
    "memory",
)
NEED_PYTHON_3_12 = ("peers", "detector", "gpu", "simulators")

if __name__ == "__main__":  # the CARLA stand-in's process imports this module too
    parser = argparse.ArgumentParser(prog="scripts/benchmark")
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; all by default")
    named = parser.parse_args().parts
    if unknown := set(named) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}")
    parts = named or PARTS
    if sys.version_info >= (3, 13) and (old := [p for p in parts if p in NEED_PYTHON_3_12]):
        advice = f"{', '.join(old)}: install with PYTHON=python3.12, for spconv and CARLA"
        if named:
            parser.error(advice)
        print(f"Left out are {advice}", file=sys.stderr)
        parts = [part for part in parts if part not in old]
    if len(parts) > 1:  # a process each, because a child's peak memory starts from its parent's
        for part in parts:
            subprocess.run([sys.executable, "-m", "benchmarks", part], check=True)
    else:
        print(f"\n## {parts[0]}\n", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            import_module(f"benchmarks.{parts[0]}").main(Path(scratch))
