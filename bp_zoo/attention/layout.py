"""Changes of memory layout. An operator that meets two layouts is many times slower on a CPU than a copy is."""

from torch import Tensor


def dense(x: Tensor) -> Tensor:
    """A contiguous tensor whose gradient arrives contiguous too. Past `contiguous` alone, it keeps any layout."""
    return x.contiguous().view(-1).view(x.shape)


def reordered(x: Tensor, order: list[int]) -> Tensor:
    """The axes in another order, in memory too, both forward and backward."""
    return dense(x).permute(order).contiguous()


def first_axis_last(x: Tensor) -> Tensor:
    """As a matrix's transpose, which a CPU does several times faster than one copy across many axes."""
    return reordered(x.flatten(1), [1, 0]).unflatten(0, x.shape[1:])


def last_axis_first(x: Tensor) -> Tensor:
    return reordered(x.flatten(0, -2), [1, 0]).unflatten(1, x.shape[:-1])


def laid_out_as(y: Tensor, x: Tensor) -> Tensor:
    """A map that was computed with channels first, handed on with channels last if the block's input had that."""
    return reordered(y, [0, 2, 3, 1]).permute(0, 3, 1, 2) if x.stride(1) == 1 else y
