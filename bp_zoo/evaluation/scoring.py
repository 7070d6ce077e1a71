"""From logits to accuracy."""

import base64

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bp_zoo.data.fingerprints import Hashes, digest
from bp_zoo.data.preprocess import EvalTransform
from bp_zoo.schema.score import Accuracy
from bp_zoo.utils import winograd
from bp_zoo.utils.errors import ZooError


def batch_size(transform: EvalTransform, device: torch.device) -> int:
    """Return how many images to score at once.

    A CPU is fastest while the activations stay in its cache, unless each batch has to transform the kernels.
    """
    on_a_cpu = 2**21 if winograd.suits_the_processor() else 2**19
    pixels, most = (on_a_cpu, 256) if device.type == "cpu" else (2**22, 1024)
    return max(4, min(most, pixels // (transform.input_size[1] * transform.input_size[2])))


def label_ranks(logits: Tensor, labels: Tensor) -> Tensor:
    """Return the rank of each image's label among its top five classes, from 0, or 5 if it is not among them.

    Non-finite logits give -1. Nothing here waits for a GPU.
    """
    is_label = logits.topk(min(5, logits.shape[1])).indices == labels[:, None]
    return torch.where(logits.isfinite().all(1), torch.where(is_label.any(1), is_label.int().argmax(1), 5), -1)


def collected(ranks: list[Tensor], model: str) -> NDArray[np.int64]:
    """Return the label ranks of all batches as one array, provided that every image has one."""
    joined = torch.cat(ranks).cpu().numpy() if ranks else np.empty(0, np.int64)
    if (joined < 0).any():
        raise ZooError(f"{model} gives non-finite logits, so it cannot be scored")
    return joined


def top_k(ranks: NDArray[np.int64], k: int) -> float:
    """Return the top-k accuracy in percent."""
    return round(100 * float((ranks < k).mean()), 4)


def accuracy(ranks: NDArray[np.int64], hashes: Hashes) -> Accuracy:
    """Return the accuracy as it is recorded: with each image's outcome in hash order, so that two can be paired."""
    correct = ranks[np.argsort(hashes, kind="stable")] == 0
    hits = base64.b64encode(np.packbits(correct).tobytes()).decode()
    return Accuracy(
        images=len(ranks), top1=top_k(ranks, 1), top5=top_k(ranks, 5), data_digest=digest(hashes), hits=hits
    )
