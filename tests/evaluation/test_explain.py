import numpy as np
import pytest
import timm
import torch
from PIL import Image

import bp_zoo
from bp_zoo.evaluation.classifier import Classifier
from bp_zoo.evaluation.explain import heat_maps


def test_heat_lies_on_the_only_thing_in_the_image(tmp_path):
    model = timm.create_model("cifar_resnet20_se", layers=(1, 1, 1), num_classes=2)
    for parameter in (p for p in model.parameters() if p.ndim > 1):
        parameter.data.abs_()  # now every feature and logit grows with brightness
    model.pretrained_cfg.update(mean=(0, 0, 0))
    pixels = torch.zeros(1, 32, 32, 3, dtype=torch.uint8)
    pixels[0, 2:8, 22:28] = 255
    [heat] = heat_maps(Classifier(bp_zoo.save_model(model, tmp_path)), pixels)
    row, column = np.unravel_index(heat.argmax(), heat.shape)
    assert 1 <= row <= 8 and 21 <= column <= 28 and heat[16:, :16].max() < 0.05


def test_explain_draws_a_column_for_each_model_or_the_gates(tmp_path, cli, finished_run, photos):
    images = sorted((photos / "val" / "a").iterdir())
    assert cli("explain", *images, "--models", finished_run, finished_run, "--out", tmp_path / "maps.png")[0] == 0
    assert Image.open(tmp_path / "maps.png").width == 3 * 260
    assert cli("explain", *images, "--models", finished_run, "--gates", "--out", tmp_path / "gates.png")[0] == 0
    gates = bp_zoo.gate_values(finished_run, images)
    assert len(gates) == 9 and gates["layer3.2"].shape == (3, 64)
    with pytest.raises(bp_zoo.ZooError, match="is one of the images"):
        bp_zoo.explain(images, [finished_run], images[0])
