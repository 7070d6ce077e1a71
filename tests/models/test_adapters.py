from functools import partial

import timm
import torch
from torch import nn

import bp_zoo
from bp_zoo.attention import Site
from bp_zoo.models.adapters import ADAPTERS
from bp_zoo.models.adapters.base import Adapter, InsertionPoint
from bp_zoo.models.insertion import attention_blocks
from tests.support import scramble


class ToyAdapter(Adapter):
    """For any model with ConvNeXt's blocks: after their layer scale, which undoes the gate's factor."""

    family = "ConvNeXt"

    def matches(self, model):
        return isinstance(model, timm.models.ConvNeXt)

    def insertion_points(self, model, placement):
        return [
            InsertionPoint(Site(len(block.gamma), 7), partial(setattr, block, "drop_path"), (f"{name}.gamma",))
            for name, block in model.named_modules()
            if isinstance(getattr(block, "gamma", None), nn.Parameter)
        ]


def test_an_adapter_is_all_that_another_family_needs_to_hold_blocks():
    model, x = scramble(timm.create_model("test_convnext"), 0.1).eval(), torch.randn(2, 3, 32, 32)
    before = model(x)
    ADAPTERS.append(ToyAdapter())
    try:
        bp_zoo.add_attention(model, "se")
    finally:
        ADAPTERS.pop()
    assert len(attention_blocks(model)) == 9
    torch.testing.assert_close(model(x), before)
