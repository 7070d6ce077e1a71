"""`export_onnx`: a model as one ONNX file, checked against onnxruntime."""

import json
import logging
import sys
import warnings
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch

from bp_zoo.data.preprocess import Preprocessing
from bp_zoo.models.names import class_names, load_model, parse_model, stored_config
from bp_zoo.utils.errors import ZooError, first_line, require_extra
from bp_zoo.utils.files import replacing

MAX_SIDE = 4096


def export_onnx(model: str | Path, file: str | Path, *, size: int | tuple[int, int] | None = None) -> float:
    """Export for any batch size at one image size, a side or (height, width), by default the model's own.

    The input `images` is normalised RGB. The file's metadata holds the preprocessing and the class names. Returns the
    largest difference between onnxruntime's logits and torch's; if that is beyond rounding, nothing is written.
    """
    if sys.version_info >= (3, 15) and not find_spec("onnxruntime"):
        raise ZooError("onnxruntime is missing, and has no build for Python 3.15; on 3.14, run: pip install '.[onnx]'")
    require_extra("onnx", "onnx", "onnxscript", "onnxruntime")
    import onnxruntime

    sides = (size, size) if isinstance(size, int) else size
    if sides and not all(1 <= side <= MAX_SIDE for side in sides):
        raise ZooError(f"each side must be from 1 to {MAX_SIDE} pixels")
    if Path(file).suffix.lower() != ".onnx":
        raise ZooError(f"{file} must end in .onnx")
    spec = parse_model(model)
    network = load_model(spec, exportable=True).eval()
    cfg = Preprocessing.of(network).as_cfg()
    if sides:
        cfg["input_size"][1:] = sides
    preprocessing = dict(cfg)
    if (training_data := stored_config(spec).get("training_data")) and training_data["scales"]:
        preprocessing["pixel_range"] = {kind: scale[:2] for kind, scale in training_data["scales"].items()}
    x = torch.randn(3, *cfg["input_size"], generator=torch.Generator().manual_seed(0))
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                network,
                (x[:2],),
                input_names=["images"],
                output_names=["logits"],
                dynamic_shapes=({0: "batch"},),
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise ZooError(f"cannot export {model} at this size: {first_line(error.__cause__ or error)}") from error
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with the paths of this machine
    program.model.metadata_props.update(
        preprocessing=json.dumps(preprocessing), classes=json.dumps(class_names(network))
    )
    content = program.model_proto.SerializeToString()
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    with torch.no_grad():
        expected = network(x).numpy()
    gap = max(float(np.abs(session.run(None, {"images": x[:n].numpy()})[0] - expected[:n]).max()) for n in (1, 3))
    if not gap <= 1e-3 * max(1.0, float(np.abs(expected).max())):
        raise ZooError(f"onnxruntime's logits differ from torch's by {gap:.3g}, so {file} was not written")
    with replacing(Path(file)) as scratch:
        scratch.write_bytes(content)
    return gap
