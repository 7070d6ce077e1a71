"""The ways in which an attention block joins a backbone. `bp_zoo.models.adapters` carries them out."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Position:
    """Which residual block of a backbone: its stage and its index there, both from 0."""

    stage: int
    index: int
    stages: int  # in the backbone
    depth: int  # residual blocks in its stage

    @property
    def in_last_stage(self) -> bool:
        return self.stage == self.stages - 1

    @property
    def ends_stage(self) -> bool:
        return self.index == self.depth - 1


@dataclass(frozen=True)
class Placement:
    """A way to join, at the residual blocks that `where` picks."""

    kind: Literal["branch", "between", "before_convs", "before_conv2", "after_conv2", "conv", "head"]
    description: str
    where: Callable[[Position], bool] = lambda _: True

    @property
    def replaces(self) -> bool:
        """Whether the block stands in for a part of the backbone, and is not added to it."""
        return self.kind in ("conv", "head")


def _last(at: Position) -> bool:
    return at.in_last_stage and at.ends_stage


BRANCH = Placement("branch", "on each residual branch")
LATER_BRANCHES = Placement("branch", "on each residual branch from stage 2 on", lambda at: at.stage > 0)
# Outside timm's plain ResNets, these three are the end of the branch too.
BEFORE_CONVS = Placement("before_convs", "before each convolution of a residual branch")
BEFORE_SECOND_CONV = Placement("before_conv2", "before each residual branch's second convolution")
AFTER_SECOND_CONV = Placement("after_conv2", "between each residual branch's second convolution and its BN")
BEFORE_LAST_STAGE = Placement(
    "between", "before the last stage", lambda at: at.ends_stage and at.stage == at.stages - 2
)
BETWEEN_STAGES = Placement("between", "between the stages", lambda at: at.ends_stage and not at.in_last_stage)
MIDDLE = Placement(
    "between",
    "after every second residual block of stages 2 and 3",
    lambda at: at.stage in (1, 2) and at.index % 2 == 0,
)
FINAL_MAP = Placement("between", "after the last stage", _last)
LATE = Placement(
    "between",
    "after the first residual block of the last two stages, and after the last stage",
    lambda at: (at.stage >= at.stages - 2 and at.index == 0) or _last(at),
)
CONV = Placement("conv", "in place of each residual block's first 3x3 convolution")
LAST_STAGE_CONV = Placement(
    "conv", "in place of the first 3x3 convolution of each last-stage residual block", lambda at: at.in_last_stage
)
HEAD = Placement("head", "in place of the final pooling", _last)
