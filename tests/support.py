"""Small models and images for the tests."""

import io
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from PIL import Image

ROOT = Path(__file__).parents[1]
CLASSES = ("a", "b", "c")
TINY_RECIPE = """
epochs = 2
batch_size = 8
lr = 0.05
warmup = 0.25
size = 8
augment = "pad-crop"
padding = 1
crop_pct = 1.0
"""


def scramble(module, spread=0.3):
    """Stand in for training: no weight, scale or statistic keeps its initial value."""
    generator = torch.Generator().manual_seed(1)
    for name, tensor in module.state_dict().items():
        if tensor.is_floating_point() and not (tensor.ndim == 4 and tensor.shape[0] > 1 and tensor.any()):
            noise = spread * torch.randn(tensor.shape, generator=generator)
            tensor += noise.abs() if name.endswith("running_var") else noise
    return module


def picture(label, number, size=(12, 12)):
    """Noise, tinted by its class."""
    pixels = np.random.default_rng([label, number]).integers(0, 128, (size[1], size[0], 3), np.uint8)
    pixels[..., label % 3] += 120
    return Image.fromarray(pixels)


def encoded(image, kind="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def class_folders(root, classes=CLASSES, count=4, first=0, size=(12, 12)):
    for label, name in enumerate(classes):
        for number in range(first, first + count) if name else ():
            write(root / name / f"{label}_{number}.png", encoded(picture(label, number, size)))
    return root


def parquet(path, images, **label_columns):
    """A shard as the Hub stores it. Each label column is (values, class names or None)."""

    features = {"img": {"_type": "Image"}}
    features |= {key: {"_type": "ClassLabel", "names": names} for key, (_, names) in label_columns.items() if names}
    kind = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
    table = pa.table(
        {"img": pa.array([{"bytes": image, "path": None} for image in images], kind)}
        | {key: values for key, (values, _) in label_columns.items()}
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})}), path)
    return path


def python(*arguments, **options):
    """Run a fresh interpreter, and return what it printed."""
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def snippets(markdown):
    """The Python blocks of a page, as one program."""
    return "\n".join(re.findall(r"^```python\n(.*?)^```", markdown, re.DOTALL | re.MULTILINE))
