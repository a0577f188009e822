import argparse
import tempfile
from importlib import import_module
from pathlib import Path

PARTS = ("detector", "scoring", "simulators", "solvers", "links", "memory")

if __name__ == "__main__":  # the CARLA stand-in's process imports this module too
    parser = argparse.ArgumentParser(prog="scripts/benchmark")
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; all by default")
    for part in parser.parse_args().parts or PARTS:
        print(f"\n## {part}\n", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            import_module(f"benchmarks.{part}").main(Path(scratch))
