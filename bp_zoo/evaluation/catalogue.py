"""`list_blocks`: every block with what it attends to, its cost and its paper."""

from typing import TypedDict

import timm
import torch

from bp_zoo.attention import BLOCKS
from bp_zoo.attention.registry import Kind
from bp_zoo.evaluation.cost import cost
from bp_zoo.schema.model import architecture
from bp_zoo.schema.score import Cost


class ListedBlock(TypedDict):
    block: str
    title: str
    attends_to: str
    summary: str
    place: str
    graftable: bool
    options: list[str]
    params_increase: float  # in percent of the backbone's
    macs_increase: float
    year: int | None
    paper: str


def cost_at_224(name: str) -> Cost:
    with torch.device("meta"):
        return cost(timm.create_model(name), (3, 224, 224))


def list_blocks(pattern: str = "", backbone: str = "resnet18") -> list[ListedBlock]:
    """Return the blocks whose name or title contains the pattern, by what they attend to. Costs are at 224 px."""
    plain, rows = cost_at_224(backbone), []
    for name, block in sorted(BLOCKS.items(), key=lambda item: (list(Kind).index(item[1].kind), item[0])):
        if pattern.lower() in f"{name} {block.title}".lower() or pattern.upper() in block.summary.split():
            own = cost_at_224(architecture(backbone, name))
            row = ListedBlock(
                block=name,
                title=block.title,
                attends_to=block.kind.value,
                summary=block.summary,
                place=block.placement.description + " (adapted)" * block.adapted,
                graftable=block.graftable,
                options=list(block.options),
                params_increase=100 * (own["params"] / plain["params"] - 1),
                macs_increase=100 * (own["macs"] / plain["macs"] - 1),
                year=block.year,
                paper=block.paper,
            )
            rows.append(row)
    return rows
