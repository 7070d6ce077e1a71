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
from bp_zoo.models.names import ModelName, class_names, load_model, parse_model, stored_config
from bp_zoo.utils.errors import ZooError, first_line, require_extra
from bp_zoo.utils.files import replacing

MAX_SIDE = 4096


def export_onnx(
    model: ModelName, file: str | Path, *, size: int | tuple[int, int] | None = None, any_size: bool = False
) -> float:
    """Export for any batch size at one image size, a side or (height, width), by default the model's own.

    With `any_size`, the height and width are free too.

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
    network = load_model(spec, exportable=True).cpu().eval()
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
                dynamic_shapes=({0: "batch"} | ({2: "height", 3: "width"} if any_size else {}),),
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise ZooError(f"cannot export {spec} at this size: {first_line(error.__cause__ or error)}") from error
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with the paths of this machine
    program.model.metadata_props.update(
        preprocessing=json.dumps(preprocessing), classes=json.dumps(class_names(network))
    )
    if any_size and any(isinstance(side, int) for side in list(program.model.graph.inputs[0].shape or ())[2:]):
        raise ZooError(f"{spec} takes images of one size only, so export it without any_size")
    content = program.model_proto.SerializeToString()
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    trials = [x[:1], x, *([x.tile(2, 2)[:, :, 5:, 9:].contiguous()] if any_size else [])]
    with torch.no_grad():
        pairs = [(session.run(None, {"images": each.numpy()})[0], network(each).numpy()) for each in trials]
    gap = float(np.max([np.abs(found - expected).max() for found, expected in pairs]))
    if not gap <= 1e-3 * max(1.0, float(np.abs(pairs[1][1]).max())):
        raise ZooError(f"onnxruntime's logits differ from torch's by {gap:.3g}, so {file} was not written")
    with replacing(Path(file)) as scratch:
        scratch.write_bytes(content)
    return gap
