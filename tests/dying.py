"""The command, killed at a chosen moment: `python -m tests.dying before|after|seconds NUMBER ARGUMENTS…`.

Every write is entered in the delivery log before it begins and after it lands, so dying before an entry is dying between
a write and its record.
"""

import os
import signal
import sys
import threading
from itertools import count

from querylane_tui.cli import main
from querylane_tui.core.run.graph import GraphRun
from querylane_tui.store.progress import Progress

when, number = sys.argv[1], float(sys.argv[2])
del sys.argv[1:3]
entries = count(1)
save, run = Progress.save, GraphRun.run


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def save_or_die(*arguments, **options):
    is_due = next(entries) == number
    if is_due and when == "before":
        die()
    save(*arguments, **options)
    if is_due and when == "after":
        die()


def run_against_the_clock(graph):
    timer = threading.Timer(number, die)
    timer.daemon = True
    timer.start()
    return run(graph)


Progress.save = save_or_die
if when == "seconds":
    GraphRun.run = run_against_the_clock
main()
