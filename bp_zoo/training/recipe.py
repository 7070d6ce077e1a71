"""Reading recipe files, shipped or the user's own."""

from pathlib import Path
from typing import Any

import timm

from bp_zoo.schema.recipe import Recipe
from bp_zoo.schema.settings import read_settings, validated
from bp_zoo.utils.errors import ZooError

RECIPES = Path(__file__).parent / "recipes"
SMALL_RECIPE = "cifar-fast"  # the default for small images


def load_recipe(name: str | Path, backbone: str = "", **overrides: Any) -> Recipe:
    """Return a shipped recipe by name, or a TOML file, as it applies to one backbone. Overrides of None are ignored."""
    keys = read_settings(name, RECIPES, "recipe")
    tables = keys.pop("backbones", {})
    if not isinstance(tables, dict) or not all(isinstance(table, dict) for table in tables.values()):
        raise ZooError(f"recipe {name}: backbones must hold one table for each, as in [backbones.resnet50]")
    for other, table in tables.items():
        if not timm.is_model(other):
            raise ZooError(f"recipe {name}: [backbones.{other}] is not a timm model")
        validated(Recipe, keys | table, f"recipe {name}, [backbones.{other}]")
    given = {key: value for key, value in overrides.items() if value is not None}
    return validated(Recipe, keys | tables.get(backbone, {}) | given, f"recipe {name}")
