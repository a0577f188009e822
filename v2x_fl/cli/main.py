"""`v2x-fl COMMAND key=value …`"""

import gc
import signal
import sys
import threading
from collections.abc import Sequence
from importlib.metadata import version

from v2x_fl.errors import UserError

# Each is a module of v2x_fl.pipeline, imported only when called.
COMMANDS = {
    "run": "collect, train, evaluate and report",
    "collect": "drive a scenario, and write a KITTI folder for each vehicle",
    "train": "train each vehicle of data=DIR, and aggregate each round; or resume=DIR",
    "evaluate": "score each vehicle's model of run=DIR",
    "label": "label the frames of data=DIR that have none, with the detectors of run=DIR",
    "score": "score detections=DIR against labels=DIR by KITTI's rules",
    "report": "write a page on one run, or compare runs=[DIR,…] or a sweep",
    "compare": "run the schemes of study=NAME, and one of your own, and draw their curves",
    "controls": "run an experiment beside training alone, pooled, and on 1% of the frames",
    "inspect": "describe data=DIR, and find what would ruin its AP",
    "view": "step through the scans, labels and detections of data=DIR or run=DIR",
    "beamform": "design F, t and r for channels=FILE or drawn ones, or compare solvers=[…]",
    "rate": "the fewest bits that a digital uplink needs, for given variances or for run=DIR",
    "reproduce": "recompute figure=2…7 or all of the UM-AirComp paper",
    "convert": "split or import data=DIR, or export run=DIR for OpenPCDet",
}
_USAGE = "usage: v2x-fl COMMAND [key=value ...] [--help | --cfg job | --multirun]\n\n" + "\n".join(
    f"  {name:9} {summary}" for name, summary in COMMANDS.items()
)


def main(arguments: Sequence[str] | None = None) -> int:
    command, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if command in ("--help", "-h", "--version"):
        print(version("v2x-fl") if command == "--version" else _USAGE)
        return 0
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up as on Ctrl-C
    gc.set_threshold(50_000)  # or a tenth of a short command goes into walking torch's modules
    try:
        if command not in COMMANDS:
            raise UserError(f"There is no command {command!r}.\n{_USAGE}")
        from v2x_fl.cli.launch import launch

        launch(command, COMMANDS[command], rest)
    except (UserError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Stopped. Run the same command again to carry on.", file=sys.stderr)
        return 130
    return 0
