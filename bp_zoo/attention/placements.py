"""The four ways in which an attention block joins a backbone. `bp_zoo.models.adapters` carries them out."""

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

    kind: Literal["branch", "between", "conv", "head"]
    description: str
    where: Callable[[Position], bool] = lambda _: True


def _last(at: Position) -> bool:
    return at.in_last_stage and at.ends_stage


BRANCH = Placement("branch", "on each residual branch")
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
