"""Changes of memory layout. An operator that meets two layouts is many times slower on a CPU than a copy is."""

from torch import Tensor


def dense(x: Tensor) -> Tensor:
    """Return x contiguous, so that its gradient arrives contiguous too. `contiguous` alone does not ensure that."""
    return x.contiguous().view(-1).view(x.shape)


def reordered(x: Tensor, order: list[int]) -> Tensor:
    """Permute the axes and copy, so that both the result and the input's gradient are contiguous."""
    return dense(x).permute(order).contiguous()


def first_axis_last(x: Tensor) -> Tensor:
    """Move the first axis to the end by a matrix transpose, which a CPU does several times faster than a permute."""
    return reordered(x.flatten(1), [1, 0]).unflatten(0, x.shape[1:])


def last_axis_first(x: Tensor) -> Tensor:
    return reordered(x.flatten(0, -2), [1, 0]).unflatten(1, x.shape[:-1])


def laid_out_as(y: Tensor, x: Tensor) -> Tensor:
    """Return the map y with channels last if the block's input x has that layout."""
    return reordered(y, [0, 2, 3, 1]).permute(0, 3, 1, 2) if x.stride(1) == 1 else y
