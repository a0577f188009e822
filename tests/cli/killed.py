"""`v2x-fl`, killed soon after its nth change to a file whose path holds some text.

python killed.py TEXT NTH DELAY_S WORD…
"""

import itertools
import os
import signal
import sys
import threading

from v2x_fl.cli.main import main

text, nth, delay_s, *words = sys.argv[1:]
changes = itertools.count(1)


def watch(event, arguments):
    is_change = event in ("os.rename", "os.remove") or (event == "open" and arguments[1] == "w")
    if is_change and text in str(arguments[0]) and next(changes) == int(nth):
        if not float(delay_s):
            os.kill(os.getpid(), signal.SIGKILL)
        threading.Timer(float(delay_s), os.kill, (os.getpid(), signal.SIGKILL)).start()


sys.addaudithook(watch)
sys.exit(main(words))
