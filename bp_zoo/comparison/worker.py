"""A process that does one piece of work after another, so that a crash costs one piece and the imports are paid once.

It reads pickled calls from the comparison, and writes their results back. When its input closes, because the
comparison was stopped or killed, it saves and exits.
"""

import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from bp_zoo.utils.errors import Stopped, ZooError


class Ended(ZooError):
    """A worker's process ended before it answered."""


class Worker:
    """The comparison's end of one such process, which starts with the first call."""

    def __init__(self, environment: dict[str, str], log: Path) -> None:
        self.environment, self.log = environment, log
        self.process: subprocess.Popen[bytes] | None = None
        self.closed = False
        self.lock = threading.Lock()

    def call[R](self, function: Callable[[], R]) -> R:
        """Call a function in the process, and return its result."""
        with self.lock:
            if self.closed:
                raise Ended("stopped")
            process = self.process = self.process or self._start()
            assert process.stdin and process.stdout
            with suppress(BrokenPipeError):
                pickle.dump(function, process.stdin)
                process.stdin.flush()
        with suppress(EOFError):
            return pickle.load(process.stdout)
        self.process = None
        if code := process.wait():
            raise Ended(f"its process ended with code {code}, perhaps for lack of memory; see {self.log}")
        raise Ended("its process was told to stop, and saved first")

    def _start(self) -> "subprocess.Popen[bytes]":
        self.log.parent.mkdir(exist_ok=True)
        with self.log.open("a") as log:
            return subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=os.environ | self.environment | {"PYTHONPATH": os.pathsep.join(sys.path)},
                start_new_session=True,
            )

    def close(self) -> None:
        """Have the process save and exit, and wait for that."""
        with self.lock:
            self.closed, process = True, self.process
        if process and process.stdin:
            with suppress(BrokenPipeError):
                process.stdin.close()
            process.wait()


def serve() -> None:
    answers, incoming = os.fdopen(os.dup(1), "wb"), os.fdopen(os.dup(0), "rb")
    os.dup2(2, 1)  # whatever a library prints goes to the log
    calls: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()

    def listen() -> None:
        try:
            with suppress(EOFError):
                while True:
                    calls.put(pickle.load(incoming))
        finally:
            calls.put(lambda: os._exit(0))
            signal.raise_signal(signal.SIGTERM)  # `os.kill` would skip the handler on Windows

    threading.Thread(target=listen, daemon=True).start()
    with suppress(Stopped):
        while True:
            pickle.dump(calls.get()(), answers)
            answers.flush()
    os._exit(0)


if __name__ == "__main__":
    serve()
