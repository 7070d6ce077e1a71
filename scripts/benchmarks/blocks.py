"""What each block costs: in a training step, and on a large map against full attention."""

from collections.abc import Callable, Iterator

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import bp_zoo
from benchmarks.commands import FAST
from benchmarks.harness import DEVICE, Bench, Line
from benchmarks.steps import medians, training_step
from bp_zoo.attention import BLOCKS
from bp_zoo.attention.residual import SequenceAttention

SPARSE = ("clustered", "smyrf", "rfa", "nlsa")  # made to save time or memory on large maps


def block_steps(bench: Bench) -> Iterator[Line]:
    batch = bench.count(128, 128)
    plain = training_step("cifar_resnet20", 32, batch)
    for name in BLOCKS:
        reference, own = medians([plain, training_step(f"cifar_resnet20_{name}", 32, batch)], bench.count(4, 20))
        work = f"A step of cifar_resnet20_{name} over plain, batch {batch}, {FAST}"
        yield Line(work, f"{reference * 1000:.0f} ms", f"{own * 1000:.0f} ms", f"{own / reference:.1f}x")


class Fused(SequenceAttention):
    def attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        return F.scaled_dot_product_attention(query[:, None], key[:, None], value[:, None])[:, 0]


class Explicit(SequenceAttention):
    def attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        return (query / self.width**0.5 @ key.mT).softmax(2) @ value


def _kept_megabytes(block: nn.Module, x: Tensor) -> float:
    """Return the size of what a forward pass keeps for the backward one."""
    sizes = {}

    def note(tensor: Tensor) -> Tensor:
        sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        block(x)
    return sum(sizes.values()) / 1e6


def large_maps(bench: Bench) -> Iterator[Line]:
    x = torch.randn(2, 64, 56, 56, device=DEVICE).contiguous(memory_format=torch.channels_last).requires_grad_()
    blocks = {"full attention, fused": Fused(64), "full attention, as a matrix": Explicit(64)}
    layers = {
        name: block.to(DEVICE) for name, block in (blocks | {n: bp_zoo.create_block(n, 64) for n in SPARSE}).items()
    }

    def both_ways(block: nn.Module) -> Callable[[], object]:
        return lambda: block(x).square().sum().backward()

    times = medians([both_ways(block) for block in layers.values()], 5)
    for (name, block), seconds in zip(layers.items(), times, strict=True):
        cost = f"{seconds * 1000:.0f} ms, {_kept_megabytes(block, x):.0f} MB"
        yield Line(f"Forward and backward on two 64x56x56 maps, fp32: {name}", "", cost, f"{times[0] / seconds:.1f}x")
