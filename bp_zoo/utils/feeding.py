"""Preparing batches in parallel, and bringing them to the device."""

import signal
import sys
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from bp_zoo.utils.errors import ZooError

CAN_FORK = sys.platform == "linux"  # other ways to start a process would run the user's script again
WORTH_FORKING = 100  # items


def threaded[T, R](function: Callable[[T], R], items: Iterable[T], threads: int) -> Generator[R]:
    """Map a function on threads, in order, and never more than a few results ahead of the reader."""
    pool = ThreadPoolExecutor(threads)
    waiting: deque[Future[R]] = deque()
    try:
        for item in items:
            waiting.append(pool.submit(function, item))
            if len(waiting) > threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


class _Mapped[T, R](Dataset[R | ZooError]):
    def __init__(self, function: Callable[[T], R]) -> None:
        self.function = function

    def __getitem__(self, item: T) -> R | ZooError:
        try:
            return self.function(item)
        except ZooError as error:
            return error  # were it raised, the loader would put a traceback into its message


def _leave_signals_to_the_parent(_: int) -> None:
    """Ignore the stop signals, which a scheduler sends to every process of a job. The parent has to save first."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)


def forked[T, R](function: Callable[[T], R], items: Sequence[T], processes: int, pin: bool) -> Generator[R]:
    """Map a function in forked processes, in order. Unlike threads, they do not share the interpreter's lock."""
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # of a fork beside CUDA's threads
        results = iter(
            DataLoader(
                _Mapped(function),
                batch_size=None,
                sampler=items,
                num_workers=processes,
                collate_fn=lambda result: result,
                pin_memory=pin,
                worker_init_fn=_leave_signals_to_the_parent,
                multiprocessing_context="fork",
                generator=torch.Generator(),
            )
        )
    try:
        for result in results:
            if isinstance(result, ZooError):
                raise result
            yield result
    finally:
        del results  # which ends the processes


def in_parallel[T, R](function: Callable[[T], R], items: Sequence[T], cores: int) -> Generator[R]:
    """Map a function that changes nothing, in order: on threads or, where that pays for starting them, in processes."""
    if CAN_FORK and cores > 1 and len(items) >= WORTH_FORKING:
        return forked(function, items, cores, pin=False)
    return threaded(function, items, cores)


def feeding[T, R](
    function: Callable[[T], R], items: Sequence[T], readers: int, device: torch.device, *, may_fork: bool = True
) -> Generator[R]:
    """Map a function that prepares batches: beside a GPU's work, but in turns with a CPU's.

    A CPU's threads wait for each other at every operator, so one that shares its core holds up all of them. A
    function that may be forked must change nothing. It leaves its tensors on the host, unless there are no readers:
    then it runs in the caller's thread.
    """
    if not readers or len(items) <= 1 or (device.type == "cpu" and readers == 1):
        yield from map(function, items)
    elif device.type == "cpu":
        with ThreadPoolExecutor(readers) as pool:
            for start in range(0, len(items), readers):
                yield from list(pool.map(function, items[start : start + readers]))
    elif may_fork and CAN_FORK:
        yield from forked(function, items, min(readers, len(items)), pin=True)
    else:
        yield from threaded(function, items, readers)


def upload(values: NDArray[Any] | Tensor, device: torch.device) -> Tensor:
    """Return values on a device, without waiting for the work that is queued there."""
    tensor = torch.as_tensor(values)
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def batched(count: int, size: int) -> list[range]:
    """Return the indices below `count`, in runs of `size`."""
    return [range(start, min(start + size, count)) for start in range(0, count, size)]
