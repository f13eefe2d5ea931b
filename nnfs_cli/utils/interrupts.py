"""Defer SIGINT and SIGTERM until training can save a checkpoint."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def defer_interrupts() -> Iterator[threading.Event]:
    """Yield an event set by SIGINT or SIGTERM. If set, raise `KeyboardInterrupt` on exit.

    A second signal raises immediately.
    """
    stop_requested = threading.Event()

    def handle_signal(*_: object) -> None:
        if stop_requested.is_set():
            raise KeyboardInterrupt
        stop_requested.set()

    receives_signals = threading.current_thread() is threading.main_thread()
    signals = (signal.SIGINT, signal.SIGTERM) if receives_signals else ()
    previous = {signum: signal.signal(signum, handle_signal) for signum in signals}
    try:
        yield stop_requested
    finally:
        for signum, handler in previous.items():
            signal.signal(signum, handler)
    if stop_requested.is_set():
        raise KeyboardInterrupt
