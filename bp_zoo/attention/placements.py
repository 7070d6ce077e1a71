"""The four ways in which a block joins a ResNet. `bp_zoo.models.placement` carries them out."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple


class Position(NamedTuple):
    """A residual unit's place: its stage and its index there, counted from 0, and how many there are of each."""

    stage: int
    unit: int
    stages: int
    units: int

    @property
    def in_last_stage(self) -> bool:
        return self.stage == self.stages - 1

    @property
    def ends_stage(self) -> bool:
        return self.unit == self.units - 1


@dataclass(frozen=True)
class Placement:
    """A way to join, at the units that `where` picks."""

    kind: Literal["branch", "between", "conv", "head"]
    description: str
    where: Callable[[Position], bool] = lambda _: True


def _last(at: Position) -> bool:
    return at.in_last_stage and at.ends_stage


BRANCH = Placement("branch", "on each residual branch")
BETWEEN_STAGES = Placement("between", "between the stages", lambda at: at.ends_stage and not at.in_last_stage)
MIDDLE = Placement(
    "between", "after every second unit of stages 2 and 3", lambda at: at.stage in (1, 2) and at.unit % 2 == 0
)
FINAL_MAP = Placement("between", "after the last stage", _last)
LATE = Placement(
    "between",
    "after the first unit of the last two stages, and after the last stage",
    lambda at: (at.stage >= at.stages - 2 and at.unit == 0) or _last(at),
)
CONV = Placement("conv", "in place of each unit's first 3x3 convolution")
LAST_STAGE_CONV = Placement(
    "conv", "in place of each last-stage unit's first 3x3 convolution", lambda at: at.in_last_stage
)
HEAD = Placement("head", "in place of the final pooling", _last)
