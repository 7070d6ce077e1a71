"""Building attention blocks for a model of any family, and finding them in it."""

from torch import nn

from bp_zoo.attention import Attention, find_block
from bp_zoo.models.adapters import ADAPTERS, adapter_for
from bp_zoo.models.adapters.base import InsertionPoint
from bp_zoo.schema.model import Options
from bp_zoo.utils.errors import ZooError


def attention_blocks(model: nn.Module) -> dict[str, Attention]:
    """Return the model's attention blocks by module name, without those that are parts of another."""
    found: dict[str, Attention] = {}
    for name, module in model.named_modules():
        if isinstance(module, Attention) and not name.startswith(tuple(f"{outer}." for outer in found)):
            found[name] = module
    return found


def build_blocks(model: nn.Module, block: str, options: Options) -> list[tuple[InsertionPoint, Attention]]:
    """Return a fresh block for each of its insertion points. The model is not changed."""
    info = find_block(block, options)
    adapter = adapter_for(model)
    if not adapter:
        families = ", ".join(each.family for each in ADAPTERS)
        raise ZooError(f"attention goes into {families}, and this is a {type(model).__name__}")
    if existing := attention_blocks(model):
        raise ZooError(f"this model already has attention, first at {next(iter(existing))}")
    like = next(model.parameters())
    built = []
    for point in adapter.insertion_points(model, info.placement):
        attention = info.layer.at(point.site, **options).to(like.device, like.dtype).train(model.training)
        attention.channels, attention.compensators = point.site.channels, list(point.compensators)
        built.append((point, attention))
    return built
