"""Users' own blocks, registered from their own code."""

import inspect
import os
import re
import sys
from importlib import import_module
from pathlib import Path

import timm

from bp_zoo.attention import BLOCKS, Attention, BlockInfo
from bp_zoo.attention.placements import BRANCH, Placement
from bp_zoo.models.resnet import BACKBONES, register_variants
from bp_zoo.schema.model import PLAIN, architecture
from bp_zoo.utils.errors import ZooError, some

VARIABLE = "BP_ZOO_BLOCKS"


def register_block(name: str, layer: type[Attention], placement: Placement = BRANCH) -> None:
    """Make `<backbone>_<name>` a timm model on every backbone, and `name` a block for `compare`."""
    if not (isinstance(layer, type) and issubclass(layer, Attention)):
        raise ZooError("a block must be a subclass of bp_zoo.attention.Attention")
    if not re.fullmatch("[a-z][a-z0-9_]*", name) or name == PLAIN:
        raise ZooError(f"{name!r} cannot be a block's name; use small letters, digits and _")
    if taken := [model for backbone in BACKBONES if timm.is_model(model := architecture(backbone, name))]:
        raise ZooError(f"the name {name} is taken: timm already has {some(taken, 1)}")
    summary = (layer.__doc__ or "").strip().partition("\n")[0]
    BLOCKS[name] = BlockInfo(layer, name, summary, "", placement)
    register_variants(name)


def load_named_blocks() -> None:
    """Import the files or modules in $BP_ZOO_BLOCKS, which is how commands and their workers learn of users' blocks."""
    for entry in filter(None, os.environ.get(VARIABLE, "").split(os.pathsep)):
        if entry.endswith(".py"):
            sys.path.append(str(Path(entry).expanduser().resolve().parent))
        import_module(Path(entry).stem if entry.endswith(".py") else entry)


def environment_for(blocks: set[str]) -> dict[str, str]:
    """Return what another process needs in its environment to know these blocks."""
    modules = {BLOCKS[name].layer.__module__ for name in blocks - {PLAIN}}
    if "__main__" in modules:
        raise ZooError(
            "compare trains in other processes, so define and register your block in a module that you import"
        )
    own = sorted(module for module in modules if not module.startswith("bp_zoo."))
    return {VARIABLE: os.pathsep.join([os.environ.get(VARIABLE, ""), *own])}


def source_of(block: str) -> str:
    """Return the module that defines a user's own block, which others need to load its weights; or else nothing."""
    if block not in BLOCKS or BLOCKS[block].paper:
        return ""
    module = sys.modules[BLOCKS[block].layer.__module__]
    if module.__name__ == "__main__" or "register_block(" not in (source := inspect.getsource(module)):
        raise ZooError(f"the card must show the code of {block}, so define and register it in one module of its own")
    return source
