"""`import_checkpoint`: ImageNet checkpoints in the layouts of the blocks' authors, as folders of ours."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors.torch import load_file
from torch import Tensor

from bp_zoo.attention.blocks.fca import cosines
from bp_zoo.models.folder import CONFIG, save_model
from bp_zoo.models.insertion import attention_blocks
from bp_zoo.models.names import load_model
from bp_zoo.schema.model import Options
from bp_zoo.utils.errors import ZooError, some


class Layout(NamedTuple):
    mark: str  # a part of a key that only this layout has
    renames: dict[str, str]  # from the authors' parts of keys to ours


LAYOUTS = {
    "cbam": Layout(
        ".cbam.",
        {
            "cbam.ChannelGate.mlp.1": "se.mlp.fc1",
            "cbam.ChannelGate.mlp.3": "se.mlp.fc2",
            "cbam.SpatialGate.spatial.conv": "se.conv",
            "cbam.SpatialGate.spatial.bn": "se.norm",
        },
    ),
    "bam": Layout(
        "bam1.",
        {
            "channel_att.gate_c.gate_c_fc_0": "channel.0",
            "channel_att.gate_c.gate_c_bn_1": "channel.1",
            "channel_att.gate_c.gate_c_fc_final": "channel.3",
            "spatial_att.gate_s.gate_s_conv_reduce0": "spatial.0.0",
            "spatial_att.gate_s.gate_s_bn_reduce0": "spatial.0.1",
            "spatial_att.gate_s.gate_s_conv_di_0": "spatial.1.0",
            "spatial_att.gate_s.gate_s_bn_di_0": "spatial.1.1",
            "spatial_att.gate_s.gate_s_conv_di_1": "spatial.2.0",
            "spatial_att.gate_s.gate_s_bn_di_1": "spatial.2.1",
            "spatial_att.gate_s.gate_s_conv_final": "spatial.3",
        },
    ),
    "eca": Layout(".eca.", {"eca.conv": "se.conv"}),
    "fca": Layout(".att.dct_layer.", {"att.fc.0": "se.mlp.fc1", "att.fc.2": "se.mlp.fc2", "att.dct_layer": "se.dct"}),
    "sk": Layout(
        ".conv2g.",
        {
            "conv2": "conv2.ordinary.0",
            "bn2": "conv2.ordinary.1",
            "conv2g": "conv2.grouped.0",
            "bn2g": "conv2.grouped.1",
            "conv_fc1": "conv2.fc1",
            "bn_fc1": "conv2.norm",
            "conv_fc2": "conv2.fc2",
        },
    ),
}
# By the number of units in stage 3, and whether they are bottlenecks.
DEPTHS = {(2, False): 18, (6, False): 34, (6, True): 50, (23, True): 101, (36, True): 152}


def import_checkpoint(checkpoint: str | Path, out: str | Path) -> str:
    """Convert a checkpoint of the CBAM, BAM, ECA, FcaNet or SK authors' ResNets, and return the architecture's name.

    Only tensors are read: a file that would run code is refused, and so is one with a key left over or missing.
    """
    if Path(out, CONFIG).exists():
        raise ZooError(f"{out} holds a model already; choose another folder")
    theirs = _read(Path(checkpoint))
    block = next((name for name, layout in LAYOUTS.items() if any(layout.mark in key for key in theirs)), None)
    units = len({key.split(".")[1] for key in theirs if key.startswith("layer3.")})
    depth = DEPTHS.get((units, "layer1.0.conv3.weight" in theirs))
    if not (block and depth and "fc.weight" in theirs):
        raise ZooError(f"{checkpoint} is no ResNet in the layout of the authors of {', '.join(LAYOUTS)}")
    name = f"resnet{depth}_{block}"
    model = load_model(name, pretrained=False, num_classes=len(theirs["fc.weight"]), **_options(block, theirs))
    model.load_state_dict(_converted(theirs, model, block, checkpoint))
    model.pretrained_cfg |= {"interpolation": "bilinear", "crop_pct": 0.875, "input_size": (3, 224, 224)}
    model.pretrained_cfg["license"] = "unknown"
    save_model(model, out)
    return name


def _read(file: Path) -> dict[str, Tensor]:
    if not file.is_file():
        raise ZooError(f"there is no file {file}")
    try:
        found = load_file(file) if file.suffix == ".safetensors" else torch.load(file, "cpu", weights_only=True)
    except Exception as error:  # the readers raise many types, and advise on running the file's code
        raise ZooError(f"{file} is damaged, or holds more than tensors and could run code; it was not read") from error
    found = found.get("state_dict", found) if isinstance(found, dict) else None
    if not isinstance(found, dict) or not all(isinstance(tensor, Tensor) for tensor in found.values()):
        raise ZooError(f"{file} holds no state dict, neither alone nor under `state_dict`")
    return {str(key).removeprefix("module."): tensor for key, tensor in found.items()}


def _options(block: str, theirs: dict[str, Tensor]) -> Options:
    if block == "eca":
        kernels = (theirs.get(f"layer{stage}.0.eca.conv.weight") for stage in range(1, 5))
        return {"kernel": [3 if kernel is None else kernel.shape[-1] for kernel in kernels]}
    return {"bias": True} if block == "cbam" else {}


def _converted(theirs: dict[str, Tensor], model: Any, block: str, file: str | Path) -> dict[str, Tensor]:
    blocks, ours = attention_blocks(model), model.state_dict()
    renames = LAYOUTS[block].renames | {f"bam{number}": name for number, name in enumerate(blocks, 1)}
    pattern = re.compile(rf"(?<![^.])({'|'.join(map(re.escape, renames))})(?=\.)")
    weights = {pattern.sub(lambda match: renames[match[0]], key): tensor for key, tensor in theirs.items()}
    for name, each in blocks.items() if block == "fca" else ():
        weights[f"{name}.frequencies"] = ours[f"{name}.frequencies"]
        if not _is_our_basis(weights.pop(f"{name}.dct.weight", torch.empty(0)), each):
            raise ZooError(f"{file} has other frequencies in {name} than the authors' best 16, which we use")
    counters = {key: tensor for key, tensor in ours.items() if key.endswith("num_batches_tracked")}
    weights = counters | weights  # old versions of torch saved none
    problems = {
        "keys left over": weights.keys() - ours.keys(),
        "keys missing": ours.keys() - weights.keys(),
        "other shapes": {
            k for k in ours.keys() & weights.keys() if ours[k].squeeze().shape != weights[k].squeeze().shape
        },
    }
    if found := [f"{kind}: {some(sorted(keys))}" for kind, keys in problems.items() if keys]:
        raise ZooError(f"{file} does not fit the authors' {block} network; {'; '.join(found)}")
    return {key: weights[key].reshape(tensor.shape) for key, tensor in ours.items()}


def _is_our_basis(stored: Tensor, block: Any) -> bool:
    down, across = (cosines(each, block.grid, block.grid, torch.float32) for each in block.frequencies)
    basis = (down[:, :, None] * across[:, None] / block.grid).repeat_interleave(block.site.channels // 16, 0)
    return stored.shape == basis.shape and torch.allclose(stored.float(), basis, atol=1e-3)
