"""Stopping cleanly: a signal sets an event, and the work acts on it between steps."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_events: list[threading.Event] = []  # of the main thread's open contexts


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """Turn SIGTERM and Ctrl-C into an event. Within another such context, in any thread, it is that one's event."""
    if _events or threading.current_thread() is not threading.main_thread():
        yield next(iter(_events), threading.Event())
        return
    stop = threading.Event()
    with ExitStack() as undo:
        for number in (signal.SIGINT, signal.SIGTERM):
            undo.callback(signal.signal, number, signal.signal(number, lambda *_: stop.set()))
        _events.append(stop)
        undo.callback(_events.clear)
        yield stop
