"""Fine-tuning from the linear probe."""

import numpy as np
import pytest
import timm
import torch
from accelerate import Accelerator
from safetensors.torch import load_file
from sklearn.linear_model import LogisticRegression

import bp_zoo
from bp_zoo.attention import BLOCKS
from bp_zoo.training import probe
from bp_zoo.training.learner import Learner
from bp_zoo.training.optimizers import make_optimizers
from bp_zoo.training.recipe import load_recipe
from tests.support import TINY_RECIPE, class_folders, write


@pytest.mark.parametrize("present", [[0, 1, 2], [0, 2]])
def test_the_classifier_gives_the_logistic_regressions_probabilities(present):
    model = timm.create_model("cifar_resnet20", layers=(1, 1, 1), num_classes=3).eval()
    labels = torch.tensor(present * 10)
    images = torch.randn(len(labels), 3, 8, 8) + labels[:, None, None, None]
    probe.start_from_probe(model, zip(images.split(7), labels.split(7), strict=True))
    features = model.forward_head(model.forward_features(images), pre_logits=True).detach().double()
    features = (
        (features - features.mean(0)) / features.var(0, correction=0).mean().sqrt() * probe.VARIANCE**0.5
    ).numpy()
    expected = LogisticRegression().fit(features, labels.numpy()).predict_proba(features)
    assert model(images).softmax(1)[:, present].detach().numpy() == pytest.approx(expected, abs=1e-3)


def test_a_run_starts_from_the_probe_records_it_and_keeps_the_backbones_statistics(tmp_path, finished_run):
    recipe = TINY_RECIPE.replace("0.05", "1e-9") + "probe_start = true\nfreeze_statistics = true"
    data = class_folders(tmp_path / "data", ["x", "y"], count=10, first=100)
    record = bp_zoo.train(str(finished_run), data, tmp_path / "run", recipe=write(tmp_path / "r.toml", recipe))
    assert record["references"]["linear_probe"]["top1"] == record["top1"] == 100
    before, after = (load_file(run / "model" / "model.safetensors") for run in (finished_run, tmp_path / "run"))
    assert all(torch.equal(before[key], after[key]) for key in before if "running" in key)


@pytest.mark.parametrize("block", [name for name, block in BLOCKS.items() if block.graftable])
def test_every_graft_gets_a_rate_for_each_parameter(block):
    model = timm.create_model(f"cifar_resnet20_{block}", layers=(1, 1, 1))
    groups = make_optimizers(model, load_recipe("finetune"), "fp32")[0].param_groups
    assert {p for group in groups for p in group["params"]} == {p for p in model.parameters() if p.requires_grad}


def test_only_classes_with_under_half_the_largest_get_a_margin():
    model, recipe = timm.create_model("cifar_resnet20", layers=(1, 1, 1), num_classes=4), load_recipe("finetune")
    learner = Learner(model, recipe, 0, Accelerator(cpu=True), torch.device("cpu"), "fp32")
    learner.favour_rare_classes(np.repeat([0, 1, 2], [80, 41, 10]))
    for parameter in model.fc.parameters():
        parameter.detach().zero_()
    loss = learner.step(0, 0, [(torch.zeros(2, 32, 32, 3, dtype=torch.uint8), torch.tensor([0, 2]))], 2)[0]
    assert loss.item() == pytest.approx(-np.log(1 / 3.25) - np.log(0.25 / 3.25), abs=1e-5)
