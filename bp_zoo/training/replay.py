"""Replaying a training step as a CUDA graph, since Python launches small kernels more slowly than a GPU runs them."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from timm.models.resnet import ResNet
from torch import Tensor

from bp_zoo.models.insertion import attention_blocks

MAX_PIXELS = 2**21  # in a batch. Beyond that the kernels are long, and a graph would only cost memory.
WARM_UP = 2  # steps before recording, in which libraries choose their kernels and workspaces


def is_replayable(model: Any) -> bool:
    """Return whether a model is known to run the same kernels at every step. Other code may branch in Python."""
    blocks = attention_blocks(model).values()
    return isinstance(model, ResNet) and all(type(block).__module__.startswith("bp_zoo.") for block in blocks)


class Replay:
    """A function of tensors of fixed shapes, which is recorded after a few calls and replayed from then on."""

    def __init__(self) -> None:
        self.calls = 0
        self.recordable = True
        self.graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, function: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
        """Return the function's output, which the next call overwrites."""
        self.calls += 1
        if self.calls == WARM_UP:
            return self._rehearse(function, inputs)
        if self.calls < WARM_UP or not self.recordable:
            return function(*inputs)
        if self.graph is None:
            self.inputs = [tensor.clone() for tensor in inputs]
            self.graph = torch.cuda.CUDAGraph()
            # Not `torch.cuda.graph`, which would first wait for the streams of the other runs.
            self.graph.capture_begin(capture_error_mode="thread_local")
            try:
                self.output = function(*self.inputs)
            finally:
                self.graph.capture_end()
        for recorded, tensor in zip(self.inputs, inputs, strict=True):
            recorded.copy_(tensor)
        self.graph.replay()
        return self.output

    def _rehearse(self, function: Callable[..., Tensor], inputs: tuple[Tensor, ...]) -> Tensor:
        """Call the function, and find out whether it waits for the GPU, which a graph cannot do."""
        with warnings.catch_warnings(record=True, action="always") as caught:
            before = torch.cuda.get_sync_debug_mode()
            torch.cuda.set_sync_debug_mode("warn")
            try:
                output = function(*inputs)
            finally:
                torch.cuda.set_sync_debug_mode(before)
        self.recordable = not any("called a synchronizing" in str(warning.message) for warning in caught)
        return output
