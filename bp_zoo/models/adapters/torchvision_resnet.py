"""torchvision's residual units with a block on the branch. Their own branches end in BN, to which nothing can cling."""

from typing import Any

from torch import Tensor, nn
from torchvision.models.resnet import BasicBlock, Bottleneck

from bp_zoo.models.adapters.traced import Spot
from bp_zoo.models.attached import Undo


def _joined(unit: Any, x: Tensor, branch: Tensor) -> Tensor:
    return unit.relu(unit.attention(branch) + (x if unit.downsample is None else unit.downsample(x)))


class BasicBlockWithAttention(BasicBlock):
    def forward(self, x: Tensor) -> Tensor:
        return _joined(self, x, self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x))))))


class BottleneckWithAttention(Bottleneck):
    def forward(self, x: Tensor) -> Tensor:
        narrow = self.relu(self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x))))))
        return _joined(self, x, self.bn3(self.conv3(narrow)))


WITH_ATTENTION = {BasicBlock: BasicBlockWithAttention, Bottleneck: BottleneckWithAttention}


def branch_end(unit: Any) -> list[Spot]:
    original = type(unit)

    def undo() -> None:
        unit.__class__ = original
        del unit.attention

    def attach(layer: nn.Module) -> Undo:
        unit.__class__, unit.attention = WITH_ATTENTION[original], layer
        return undo

    return [Spot(unit, attach)]
