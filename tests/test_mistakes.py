"""Damaged files, too little memory and typed numbers, wherever they arise."""

import shutil

import pytest
import timm
import torch

from bp_zoo.attention.options import parse_options
from bp_zoo.evaluation.cost import cost
from bp_zoo.schema.index import read_index
from bp_zoo.training.learner import Learner
from tests.support import write


def test_the_cpu_allocators_refusal_is_one_line(cli, tmp_path, photos, recipe, monkeypatch):
    monkeypatch.setattr(Learner, "step", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    code, _, error = cli("train", "cifar_resnet20", "--data", photos, "--recipe", recipe, "--out", tmp_path)
    assert code == 1 and error.splitlines()[-1].startswith("error: out of memory")


def test_a_truncated_config_is_named(cli, tmp_path, finished_run, photos):
    config = write(shutil.copytree(finished_run / "model", tmp_path / "model") / "config.json", '{"archi')
    for command in (["eval", config.parent, "--data", photos], ["predict", config.parent, photos]):
        assert cli(*command)[::2] == (1, f"error: {config} is damaged: it is not whole JSON\n")


def test_a_truncated_index_entry_is_named_and_costs_no_other_weight(index, caplog):
    entry = write(index / "cifar_resnet20.mine.json", '{"form')
    assert len(read_index()) >= 14 and f"{entry} is damaged" in caplog.text


@pytest.mark.parametrize("text, value", [("0.5", 0.5), ("-1", -1), ("1e-3", 0.001), ("4", 4), ("nan", "nan")])
def test_an_option_that_is_a_number_is_read_as_one(text, value):
    assert repr(parse_options([f"p={text}"])["p"]) == repr(value)


def test_parameters_are_the_trainable_ones():
    model = timm.create_model("cifar_resnet20")
    model.layer1.requires_grad_(False)
    frozen = sum(p.numel() for p in model.parameters() if not p.requires_grad)
    assert frozen and cost(model, (3, 8, 8))["params"] == sum(p.numel() for p in model.parameters()) - frozen
