import pytest
import timm
import torch
import torch.nn.functional as F
from accelerate import Accelerator

import bp_zoo
from bp_zoo import ZooError
from bp_zoo.attention.blocks.se import SqueezeExcitation
from bp_zoo.training.learner import Learner
from bp_zoo.training.recipe import load_recipe
from bp_zoo.training.tasks import TASKS, Task, TaskOutput
from tests.support import TINY_RECIPE, write


def test_a_blocks_own_loss_joins_the_loss_and_the_gradient(recipe, monkeypatch):
    def step():
        torch.manual_seed(0)
        model = timm.create_model("cifar_resnet20_se", layers=(1, 1, 1), num_classes=2)
        pixels, labels = torch.randint(256, (4, 8, 8, 3), dtype=torch.uint8), torch.arange(4) % 2
        weights = [model.get_parameter(f"layer{n}.0.se.mlp.fc1.weight") for n in (1, 2, 3)]
        start = sum(weight.sum().item() for weight in weights)
        learner = Learner(model, load_recipe(recipe), 0, Accelerator(cpu=True), torch.device("cpu"), "fp32")
        return learner.step(0, 1, [(pixels, labels)], 4)[0].item(), start, weights[0].detach()

    plain_loss, start, plain_weight = step()
    monkeypatch.setattr(SqueezeExcitation, "auxiliary_loss", lambda self, y: len(y) * self.mlp.fc1.weight.sum())
    loss, _, weight = step()
    assert loss == pytest.approx(plain_loss + 4 * start, abs=1e-4)
    torch.testing.assert_close(weight, plain_weight - load_recipe(recipe).lr)


def test_a_recipe_chooses_its_task(tmp_path, photos, monkeypatch):
    class AlwaysTheFirstClass(Task):
        def __call__(self, forward, images, labels, step):
            logits = forward(images)
            return TaskOutput(F.cross_entropy(logits, torch.zeros_like(labels), reduction="sum"), logits)

    recipe = write(tmp_path / "r.toml", TINY_RECIPE + 'task = "first"')
    with pytest.raises(ZooError, match="no task 'first'"):
        bp_zoo.train("cifar_resnet20", photos, tmp_path / "run", recipe=recipe)
    monkeypatch.setitem(TASKS, "first", AlwaysTheFirstClass)
    bp_zoo.train("cifar_resnet20", photos, tmp_path / "run", recipe=recipe, epochs=6)
    assert {each["predictions"][0]["label"] for each in bp_zoo.predict(tmp_path / "run", photos / "val")} == {"a"}
