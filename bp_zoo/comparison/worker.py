"""A process that trains one run after another, so that a crash costs one run and the imports are paid once.

It reads `train`'s arguments as lines of JSON, and answers each with an error message, empty on success. When its
input closes, because the comparison was stopped or killed, it saves and exits.
"""

import json
import os
import queue
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from bp_zoo.training.train import train
from bp_zoo.utils.errors import Stopped, ZooError, first_line


class Worker:
    """The comparison's end of one such process."""

    def __init__(self, environment: dict[str, str], log: Path) -> None:
        self.environment, self.log = environment, log
        self.process: subprocess.Popen[str] | None = None
        self.closed = False
        self.lock = threading.Lock()

    def train(self, arguments: Mapping[str, object]) -> str:
        """Carry out one run, and return what went wrong."""
        with self.lock:
            if self.closed:
                return "stopped"
            if not self.process:
                self.process = self._start()
            process = self.process
            assert process.stdin and process.stdout
            with suppress(BrokenPipeError):
                print(json.dumps(arguments), file=process.stdin, flush=True)
        if answer := process.stdout.readline():
            return json.loads(answer)
        self.process = None
        return f"its process ended with code {process.wait()}, perhaps for lack of memory; see {self.log}"

    def _start(self) -> "subprocess.Popen[str]":
        self.log.parent.mkdir(exist_ok=True)
        with self.log.open("a") as log:
            return subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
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
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever a library prints goes to the log
    requests: queue.SimpleQueue[str] = queue.SimpleQueue()

    def listen() -> None:
        for line in sys.stdin:
            requests.put(line)
        requests.put("")
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=listen, daemon=True).start()
    while line := requests.get():
        problem = ""
        try:
            train(**json.loads(line))
        except Stopped:
            os._exit(0)
        except ZooError as error:
            problem = str(error)
        except Exception as error:
            traceback.print_exc()
            problem = first_line(error)
        print(json.dumps(problem), file=answers, flush=True)


if __name__ == "__main__":
    serve()
