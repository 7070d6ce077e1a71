"""Where a unit's branch ends, before any shortcut is added, in each family apart from timm's plain ResNets."""

from functools import partial
from typing import Any

from timm.models import convnext, densenet, ghostnet, regnet, res2net, resnet, resnetv2
from torch import nn
from torchvision.models import mobilenetv2, mobilenetv3, shufflenetv2

from bp_zoo.models.adapters import torchvision_resnet
from bp_zoo.models.adapters.traced import Spot, UnitAdapter, after
from bp_zoo.models.attached import Undo, attach_before
from bp_zoo.utils.private import MOBILE_UNITS


def _before_drop_path(unit: Any) -> list[Spot]:
    return [Spot(unit.drop_path, partial(attach_before, unit, "drop_path"))]


def _as_se(unit: Any) -> list[Spot]:
    def attach(layer: nn.Module) -> Undo:
        unit.se = layer
        return partial(setattr, unit, "se", None)

    return [Spot(unit, attach) if unit.se is None else after(unit.se)]


FAMILIES = [
    UnitAdapter((res2net.Bottle2neck, resnet.BasicBlock, resnet.Bottleneck), _as_se),
    UnitAdapter((resnetv2.PreActBasic, resnetv2.PreActBottleneck, resnetv2.Bottleneck), _before_drop_path),
    UnitAdapter(
        (regnet.Bottleneck, regnet.PreBottleneck),
        lambda unit: [after(unit.conv3)],
    ),
    # Before the layer scale, which starts at 1e-6 and would hide the image from the block.
    UnitAdapter((convnext.ConvNeXtBlock,), lambda unit: [after(unit.mlp)]),
    UnitAdapter(MOBILE_UNITS, lambda unit: _before_drop_path(unit) if unit.has_skip else [after(unit)]),
    UnitAdapter((ghostnet.GhostBottleneck, ghostnet.GhostBottleneckV3), lambda unit: [after(unit.ghost2)]),
    UnitAdapter((densenet.DenseBlock,), lambda unit: [after(layer) for layer in unit.values()]),
    UnitAdapter(tuple(torchvision_resnet.WITH_ATTENTION), torchvision_resnet.branch_end),
    UnitAdapter((mobilenetv2.InvertedResidual,), lambda unit: [after(unit.conv)]),
    UnitAdapter((mobilenetv3.InvertedResidual,), lambda unit: [after(unit.block)]),
    UnitAdapter((shufflenetv2.InvertedResidual,), lambda unit: [after(unit.branch2)]),
]
