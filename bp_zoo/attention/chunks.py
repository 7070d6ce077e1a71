"""Attention within chunks of sorted positions, in several rounds, as hashing methods have it."""

import torch
from torch import Tensor

ROUNDS = 4


def _rows(x: Tensor, order: Tensor) -> Tensor:
    if not x.is_cpu or torch.compiler.is_compiling():
        return x.gather(2, order[..., None].expand(-1, -1, -1, x.shape[3]))
    # A CPU copies whole rows several times faster than it gathers their values.
    starts = torch.arange(0, x.shape[:3].numel(), x.shape[2]).view(*x.shape[:2], 1)
    return x.flatten(0, 2).index_select(0, (starts + order).flatten()).unflatten(0, order.shape)


def attend_in_chunks(
    query: Tensor, key: Tensor, value: Tensor, hashes: tuple[Tensor, Tensor], size: int, neighbours: bool = False
) -> Tensor:
    """Return softmax(q·k) v, where each query sees one chunk of keys in each round, and perhaps the chunks beside it.

    The first three are (batch, positions, width). The `hashes` of queries and of keys are (batch, rounds, positions).
    Both are sorted by those and cut into chunks of `size`, the last one short. Rounds count by their softmax's mass.
    """
    positions = query.shape[1]
    count = (positions + size - 1) // size
    # A spare chunk keeps the exporter from treating a count of one as a case of its own.
    chunks = torch.arange(count + torch.compiler.is_exporting(), device=query.device)
    slots = chunks[:, None] * size + torch.arange(size, device=query.device)
    # ONNX's sort is stable, but the exporter does not know torch's option for that.
    stable = {} if torch.compiler.is_exporting() else {"stable": True}
    query_order, key_order = [each.sort(dim=2, **stable).indices for each in hashes]

    def cut(x: Tensor, order: Tensor) -> Tensor:
        filled = order[:, :, slots.flatten().clamp(max=positions - 1)]
        return _rows(x[:, None].expand(-1, order.shape[1], -1, -1), filled).unflatten(2, (-1, size))

    key, value, is_empty = cut(key, key_order), cut(value, key_order), slots >= positions
    seen = [(chunks + shift) % torch.full_like(chunks, count) for shift in ((0, -1, 1) if neighbours else (0,))]
    if neighbours:
        key, value = [torch.cat([x.index_select(2, each) for each in seen], 3) for x in (key, value)]
    is_empty = torch.cat([is_empty[each] for each in seen], 1)
    logits = (cut(query, query_order) @ key.mT).masked_fill(is_empty[:, None], -1e30)
    peak = logits.detach().amax(4, keepdim=True)
    weights = (logits - peak).exp()
    total = weights.sum(4, keepdim=True)
    both = torch.cat([weights @ value / total, peak + total.log()], 4)  # the results, and the logarithms of the masses
    both = _rows(both.flatten(2, 3), query_order.argsort(2))
    return (both[..., :-1] * both[..., -1:].softmax(1)).sum(1)
