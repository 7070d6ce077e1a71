import ast
import logging

import timm
import torch
from huggingface_hub.utils import _http

from bp_zoo.utils import private
from tests.support import ROOT


def test_the_private_names_are_still_there():
    """Those that are imported fail on import. These two would fail in silence."""
    model = timm.create_model("test_resnet")
    assert private.unwrapped(torch.compile(model)) is private.unwrapped(model) is model
    assert _http.logger is logging.getLogger(private.HUB_RETRY_LOGGER)


def test_no_other_module_imports_a_private_name_of_another_library():
    found = set()
    for file in (ROOT / "bp_zoo").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                paths = [f".{getattr(node, 'module', '')}.{alias.name}" for alias in node.names]
                if any("._" in path and not path.startswith(".bp_zoo") for path in paths):
                    found.add(file.name)
    assert found == {"private.py"}
