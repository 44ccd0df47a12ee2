import signal
import threading
import time

import pytest

from querylane_tui.core.queries.interrupting import interruptibly


def test_a_ctrl_c_that_does_not_wake_the_main_thread_still_ends_the_work():
    interrupted = threading.Event()
    heard_in_time = []

    def work():
        time.sleep(0.1)  # until the main thread waits
        signal.pthread_kill(threading.get_ident(), signal.SIGINT)
        heard_in_time.append(interrupted.wait(10))

    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            interruptibly(work, interrupted.set)
    finally:
        signal.signal(signal.SIGINT, earlier)
    assert heard_in_time == [True]
