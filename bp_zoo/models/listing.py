"""`list_models`: what the zoo holds."""

from fnmatch import fnmatch
from typing import TypedDict

from bp_zoo.models.loading import GRAFT_PREFIX
from bp_zoo.models.resnet import ARCHITECTURES, default_cfgs


class ListedModel(TypedDict):
    model: str
    backbone: str
    block: str
    trained: list[str]  # tags
    grafted: list[str]


def list_models(pattern: str = "", *, pretrained: bool = False) -> list[ListedModel]:
    """Return each architecture whose name contains the wildcard pattern, with its `trained` and its `grafted` tags."""
    rows: list[ListedModel] = []
    for name, (backbone, block) in ARCHITECTURES.items():
        tags = [tag for tag in default_cfgs[name].tags if tag]
        if fnmatch(name, pattern.lower() if "*" in pattern else f"*{pattern.lower()}*") and (tags or not pretrained):
            grafted = [tag for tag in tags if tag.startswith(GRAFT_PREFIX)]
            trained = [tag for tag in tags if tag not in grafted]
            rows.append({"model": name, "backbone": backbone, "block": block, "trained": trained, "grafted": grafted})
    return rows
