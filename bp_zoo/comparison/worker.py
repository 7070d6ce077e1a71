"""A process that does one piece of work after another, so that a crash costs one piece and the imports are paid once.

Each is an executor of its own, since a pool breaks as a whole when one of its processes dies. They are loky's, which,
unlike those of `concurrent.futures`, do not run the user's script again.
"""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil
from loky import BrokenProcessPool, ProcessPoolExecutor

from bp_zoo.utils.errors import Stopped, ZooError
from bp_zoo.utils.stopping import stop_requests

POLL_SECONDS = 0.2


class Ended(ZooError):
    """A worker's process ended before it answered."""


def _begin(log: Path, parent: int, stop_file: Path) -> None:
    """Send all output to the log, and watch for the comparison's end. A file asks for that on any system."""
    with log.open("a") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    if sys.platform != "win32":
        os.setsid()  # Ctrl-C is for the comparison to handle

    def watch(comparison: psutil.Process) -> None:
        with suppress(psutil.NoSuchProcess):
            while comparison.is_running() and comparison.status() != psutil.STATUS_ZOMBIE and not stop_file.exists():
                time.sleep(POLL_SECONDS)
        signal.raise_signal(signal.SIGTERM)

    threading.Thread(target=watch, args=(psutil.Process(parent),), daemon=True).start()


def _called[R](function: Callable[[], R]) -> R:
    """Call a function. If the process is told to stop meanwhile, it exits once the work is saved."""
    with stop_requests() as stop, suppress(Stopped):
        result = function()
        if not stop.is_set():
            return result
    os._exit(0)


class Worker:
    """The comparison's end of one such process, which starts with the first call."""

    def __init__(self, environment: dict[str, str], log: Path) -> None:
        self.environment, self.log, self.stop_file = environment, log, log.with_suffix(f".{os.getpid()}.stop")
        self.executor: ProcessPoolExecutor | None = None
        self.closed = False
        self.lock = threading.Lock()

    def call[R](self, function: Callable[[], R]) -> R:
        """Call a function in the process, and return its result."""
        try:
            with self.lock:
                if self.closed:
                    raise Ended("stopped")
                self.executor = self.executor or self._start()
                future = self.executor.submit(_called, function)
            return future.result()
        except BrokenProcessPool as error:
            self.executor = None
            if "EXIT(0)" in str(error) or "SIGTERM" in str(error):  # loky gives the exit code in words only
                raise Ended("its process was told to stop, and saved first") from error
            raise Ended(f"its process was killed, perhaps for lack of memory; see {self.log}") from error

    def _start(self) -> ProcessPoolExecutor:
        self.log.parent.mkdir(exist_ok=True)
        self.stop_file.unlink(missing_ok=True)
        arguments = self.log.absolute(), os.getpid(), self.stop_file.absolute()
        # loky would take the images that a worker holds for a leak, and restart it.
        environment = self.environment | {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e18"}
        return ProcessPoolExecutor(1, initializer=_begin, initargs=arguments, env=environment)

    def close(self) -> None:
        """Have the process save and exit, and wait for that."""
        with self.lock:
            self.closed, executor, self.executor = True, self.executor, None
        if executor:
            self.stop_file.touch()
            executor.shutdown()
            self.stop_file.unlink()
