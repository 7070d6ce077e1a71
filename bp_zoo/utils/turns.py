"""Several runs on one GPU: each has a thread and a CUDA stream, and the threads take turns.

A small network's kernels fill a fraction of a GPU. Processes get the card one after another, but the streams of one
process run side by side. Only the thread whose turn it is runs Python, so runs need not guard torch's global state.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

_turn = threading.Lock()


class _Own(threading.local):
    def __init__(self) -> None:
        self.has_turn = False
        # Kept for the thread's life: torch hands out 32 streams in a ring, so a new one may be another thread's.
        self.streams: dict[torch.device, torch.cuda.Stream] = {}


_own = _Own()


@contextmanager
def taking_turns(device: torch.device) -> Iterator[None]:
    """Work on this thread's own stream of a CUDA device, and only in its turn. Other devices need neither."""
    if device.type != "cuda":
        yield
        return
    with _turn, torch.cuda.device(device):
        if device not in _own.streams:
            _own.streams[device] = torch.cuda.Stream(device)
        _own.has_turn = True
        try:
            with torch.cuda.stream(_own.streams[device]):
                yield
        finally:
            _own.has_turn = False
            torch.cuda.empty_cache()  # the memory of a finished graph is of no use to the next


def wait_for_gpu() -> None:
    """Let the other threads run until this one's queued work is done. Call it before reading a result."""
    if _own.has_turn:
        done = torch.cuda.current_stream().record_event()
        _turn.release()
        try:
            done.synchronize()
        finally:
            _turn.acquire()
