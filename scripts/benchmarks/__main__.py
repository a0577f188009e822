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
    "fleet",
    "memory",
)

if __name__ == "__main__":  # the CARLA stand-in's process imports this module too
    parser = argparse.ArgumentParser(prog="scripts/benchmark")
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; all by default")
    parts = parser.parse_args().parts or PARTS
    if unknown := set(parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}")
    if len(parts) > 1:  # a process each, because a child's peak memory starts from its parent's
        for part in parts:
            subprocess.run([sys.executable, "-m", "benchmarks", part], check=True)
    else:
        print(f"\n## {parts[0]}\n", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            import_module(f"benchmarks.{parts[0]}").main(Path(scratch))
