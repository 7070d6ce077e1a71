"""Changes of memory layout. An operator that meets two layouts is many times slower on a CPU than a copy is."""

from torch import Tensor

CACHED_VALUES = 2**18


def dense(x: Tensor) -> Tensor:
    """Return x contiguous, so that its gradient arrives contiguous too. `contiguous` alone does not ensure that."""
    return x.contiguous().view(-1).view(x.shape)


def reordered(x: Tensor, order: list[int]) -> Tensor:
    """Permute the axes and copy, so that both the result and the input's gradient are contiguous."""
    return dense(x).permute(order).contiguous()


def fitting_the_cache(x: Tensor, axis: int, values_each: int) -> int:
    """Return how many slices along an axis to work on at once, if each makes that many values. A GPU takes all."""
    return max(1, CACHED_VALUES // values_each if x.is_cpu else x.shape[axis])


def laid_out_as(y: Tensor, x: Tensor) -> Tensor:
    """Return the map y with channels last if the block's input x has that layout."""
    return reordered(y, [0, 2, 3, 1]).permute(0, 3, 1, 2) if x.stride(1) == 1 else y
