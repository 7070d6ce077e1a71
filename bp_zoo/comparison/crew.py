"""Sharing a machine's cores and GPUs among a comparison's runs."""

import math
import queue
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import partial
from itertools import batched
from pathlib import Path

import psutil
import torch

from bp_zoo.comparison.estimate import Estimate
from bp_zoo.comparison.orders import Order, estimated, trained
from bp_zoo.comparison.worker import Ended, Worker
from bp_zoo.training.run_folder import RunFolder
from bp_zoo.utils.console import note, progress
from bp_zoo.utils.errors import Stopped
from bp_zoo.utils.machine import cores
from bp_zoo.utils.stopping import stop_requests

RUNS_ON_A_GPU = 16
RUNS_IN_A_PROCESS = 8  # on one GPU. A second process keeps the card busy while the first is held up by Python.


@dataclass(frozen=True)
class Layout:
    """How many worker processes there are, and how many runs each trains side by side."""

    workers: int
    together: int

    @property
    def at_once(self) -> int:
        return self.workers * self.together


class Crew:
    """The workers of one comparison. They alone touch the devices, so a lack of memory ends one run and not all."""

    def __init__(self, device: torch.device, environment: dict[str, str], logs: Path) -> None:
        self.devices = [device]
        if device.type == "cuda" and device.index is None:
            self.devices = [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
        self.environment = environment | {"CUDA_DEVICE_MAX_CONNECTIONS": "32"}  # a hardware queue for each stream
        self.logs = logs
        self.workers: list[Worker] = []

    def _worker(self, number: int) -> Worker:
        while len(self.workers) <= number:
            self.workers.append(Worker(self.environment, self.logs / f"worker{len(self.workers)}.log"))
        return self.workers[number]

    def close(self) -> None:
        """Have all workers save and exit."""
        with ThreadPoolExecutor(len(self.workers) or 1) as closers:
            list(closers.map(Worker.close, self.workers))

    def estimate(self, order: Order, at_once: int) -> Estimate | str:
        """Return a run's estimate when that many share the cores, or what went wrong."""
        if self.devices[0].type != "cpu":
            at_once = min(at_once, len(self.devices))
        try:
            return self._worker(0).call(partial(estimated, order, self.devices[0], max(1, cores() // at_once)))
        except Ended as error:
            return str(error)

    def layout(self, estimates: list[Estimate], jobs: int | None) -> Layout:
        """Return a layout for `jobs` runs at once, or else for as many as the machine has room for."""
        memory, kind, cards = max(each.memory for each in estimates), self.devices[0].type, len(self.devices)
        if kind == "cpu":
            room = max(1, min(cores(), psutil.virtual_memory().available // memory))
            return Layout(min(len(estimates), jobs or room), 1)
        if not any(each.shares_a_gpu for each in estimates):
            return Layout(min(len(estimates), jobs or cards), 1)
        fitting = min(torch.cuda.get_device_properties(each).total_memory for each in self.devices) // (2 * memory)
        at_once = min(len(estimates), jobs or cards * max(1, min(RUNS_ON_A_GPU, fitting)))
        workers = min(at_once, cards * math.ceil(at_once / cards / RUNS_IN_A_PROCESS))
        return Layout(workers, math.ceil(at_once / workers))

    def seconds(self, estimates: list[Estimate], layout: Layout) -> float:
        """Return how long the runs will take, without what they gain by sharing a GPU."""
        seconds = [each.seconds for each in estimates]
        lanes = layout.workers if self.devices[0].type == "cpu" else len(self.devices)
        return max(sum(seconds) / lanes, *seconds)

    def train(self, orders: list[Order], epochs: int, layout: Layout) -> dict[Path, str]:
        """Train the runs in their order, and return what went wrong in those that failed."""
        idle: queue.SimpleQueue[tuple[Worker, torch.device]] = queue.SimpleQueue()
        for number in range(layout.workers):
            idle.put((self._worker(number), self.devices[number % len(self.devices)]))

        def run(group: list[Order]) -> dict[Path, str]:
            worker, device = idle.get()
            try:
                problems = worker.call(partial(trained, group, device, max(1, cores() // layout.workers)))
            except Ended as error:
                problems = ["" if RunFolder(order.out).result.exists() else str(error) for order in group]
            finally:
                idle.put((worker, device))
            for order, problem in zip(group, problems, strict=True) if not worker.closed else ():
                outcome = f"failed: {problem}" if problem else f"top-1 {RunFolder(order.out).record()['top1']:.2f}"
                note(f"{order.out.parent.name}, seed {order.request.seed}: {outcome}")
            return {order.out: problem for order, problem in zip(group, problems, strict=True) if problem}

        with stop_requests() as stop, ThreadPoolExecutor(layout.workers) as pool, progress("epochs", epochs) as advance:
            try:
                futures = [pool.submit(run, list(group)) for group in batched(orders, layout.together)]
                shown = 0
                while wait(futures, timeout=0.5).not_done:
                    if stop.is_set():
                        raise Stopped("stopped and saved; run the same command to resume")
                    done = sum(RunFolder(order.out).epochs_done() for order in orders)
                    advance(done - shown)
                    shown = done
            finally:
                self.close()
        return {out: problem for future in futures for out, problem in future.result().items()}
