"""From logits to accuracy."""

import base64
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bp_zoo.data.fingerprints import Hashes, digest
from bp_zoo.data.preprocess import Framing
from bp_zoo.errors import ZooError


def batch_size(framing: Framing, device: torch.device) -> int:
    """Images to score at once. A CPU is fastest while the activations stay in its cache."""
    pixels = 2**22 if device.type != "cpu" else 2**19
    return max(4, min(256, pixels // (framing.input_size[1] * framing.input_size[2])))


def places(logits: Tensor, labels: Tensor, model: str) -> NDArray[np.int64]:
    """Where each image's label stands among the top five, from 0; or 5 if it is not among them."""
    if not logits.isfinite().all():
        raise ZooError(f"{model} gives non-finite logits, so it cannot be scored")
    hits = logits.topk(min(5, logits.shape[1])).indices == labels[:, None]
    return torch.where(hits.any(1), hits.int().argmax(1), 5).cpu().numpy()


def accuracy(found: NDArray[np.int64]) -> dict[str, float]:
    """Top-1 and top-5 in percent."""
    return {f"top{k}": round(100 * float((found < k).mean()), 4) for k in (1, 5)}


def summary(found: NDArray[np.int64], hashes: Hashes) -> dict[str, Any]:
    """A score as it is recorded. `hits` has a bit for each image in hash order, so that two scores can be paired."""
    hits = base64.b64encode(np.packbits(found[np.argsort(hashes, kind="stable")] == 0).tobytes()).decode()
    return {"images": len(found), **accuracy(found), "data_digest": digest(hashes), "hits": hits}


def unpack_hits(score: dict[str, Any]) -> NDArray[np.uint8]:
    """1 for each image that a recorded score got right."""
    return np.unpackbits(np.frombuffer(base64.b64decode(score["hits"]), np.uint8), count=score["images"])
