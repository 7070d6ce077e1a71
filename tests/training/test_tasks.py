import math
import signal

import pytest
import timm
import torch
import torch.nn.functional as F
from accelerate import Accelerator

import bp_zoo
from bp_zoo import ZooError
from bp_zoo.attention.blocks.se import SqueezeExcitation
from bp_zoo.models.insertion import attention_blocks
from bp_zoo.schema.recipe import Recipe
from bp_zoo.training.learner import Learner
from bp_zoo.training.recipe import load_recipe
from bp_zoo.training.run_folder import RunFolder
from bp_zoo.training.tasks import TASKS, Task, TaskOutput
from bp_zoo.training.tasks.mining import hiding_mask
from bp_zoo.training.tasks.repulsion import stein_gradients
from bp_zoo.utils.errors import Stopped
from tests.support import TINY_RECIPE, class_folders, python, scramble, write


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


def loss_of(model, images, labels, **keys):
    recipe = Recipe(epochs=1, batch_size=2, lr=1, **keys)
    torch.manual_seed(0)
    return TASKS[recipe.task](model, recipe, 0)(lambda x, network=model: network(x), images, labels, 0)


@pytest.mark.parametrize("block", ["abn", "xslot", "bayes", "ua"])
def test_these_blocks_bring_their_losses_unasked(block):
    model, labels = scramble(timm.create_model(f"cifar_resnet20_{block}", layers=(1, 1, 1)), 0.1), torch.arange(4)
    loss, logits = loss_of(model, torch.randn(4, 3, 16, 16), labels)
    extra = loss - F.cross_entropy(logits, labels, reduction="sum")
    own = [p for each in attention_blocks(model).values() for p in each.parameters()]
    assert extra > 1e-5 and any(g.abs().max() > 1e-7 for g in torch.autograd.grad(extra, own, materialize_grads=True))


def test_gain_hides_the_evidence_and_leaves_bn_alone():
    maps = torch.zeros(1, 2, 2, 2)
    maps[0, 0, 0, 1], maps[0, 1, 1, 0] = 3, 5  # the first channel speaks for the class, and the second against it
    mask = hiding_mask(maps, torch.tensor([1.0, -1]).view(1, 2, 1, 1), (4, 4))
    assert mask[0, 0].round().tolist() == [[0, 0, 1, 1]] * 2 + [[0] * 4] * 2
    images, labels, outputs, states = torch.randn(4, 3, 16, 16), torch.arange(4), [], []
    for task in ("classification", "gain"):
        torch.manual_seed(0)
        outputs.append(loss_of(model := timm.create_model("cifar_resnet20"), images, labels, task=task))
        states.append(model.state_dict())
    torch.testing.assert_close(*states, rtol=0, atol=0)
    assert 0.1 < (outputs[1].loss - outputs[0].loss) < 4  # four probabilities


def test_the_stein_update_follows_its_definition():
    particles, gradients = torch.randn(2, 4, 5, dtype=torch.float64)
    bandwidth, expected = torch.pdist(particles).square().quantile(0.5) / math.log(4), torch.zeros(4, 5).double()
    for i in range(4):
        for other, gradient in zip(particles, gradients, strict=True):
            other = other.clone().requires_grad_()
            kernel = (-(other - particles[i]).square().sum() / bandwidth).exp()
            expected[i] += (kernel * gradient - 0.3 * torch.autograd.grad(kernel, other)[0]).detach() / 4
    torch.testing.assert_close(stein_gradients(particles, gradients, 0.3), expected)


@pytest.mark.parametrize("block", ["mhsa", "sasa", "axial", "ea", "pma", "xlinear", "perceiver", "s3ta"])
def test_repulsion_alone_moves_heads_apart(block):
    model = timm.create_model(f"cifar_resnet20_{block}", layers=(1, 1, 1)).to(memory_format=torch.channels_last)
    for parameter in model.parameters():
        parameter.grad = torch.zeros_like(parameter)
    TASKS["repulsive"](model, Recipe(epochs=1, batch_size=2, lr=1), 0).adjust_gradients()
    number, weights, stacked = next(iter(attention_blocks(model).values())).heads()[0]
    before, after = (each.view(stacked, number, -1).var(1).sum() for each in (weights[0], weights[0] - weights[0].grad))
    assert after > before


def test_distillation_follows_the_teachers_class_names_and_preprocessing(tmp_path):
    teacher = scramble(timm.create_model("cifar_resnet20", num_classes=3), 0.1).eval()
    teacher.pretrained_cfg |= {"mean": (0.0,) * 3, "std": (1.0,) * 3}
    bp_zoo.save_model(teacher, tmp_path, ["a", "b", "c"])
    model = timm.create_model("cifar_resnet20", num_classes=2)
    model.pretrained_cfg |= {"label_names": ["C", "a"], "mean": (0.5,) * 3, "std": (0.25,) * 3}
    pixels, labels = torch.rand(2, 3, 32, 32), torch.arange(2)
    keys = {"task": "distillation", "teacher": str(tmp_path), "temperature": 2, "task_weight": 0.25}
    loss, logits = loss_of(model, (pixels - 0.5) / 0.25, labels, **keys)
    wanted, given = (teacher(pixels)[:, [2, 0]] / 2).softmax(1), (logits / 2).softmax(1)
    expected = 0.75 * F.cross_entropy(logits, labels, reduction="sum") + (wanted * (wanted / given).log()).sum()
    torch.testing.assert_close(loss, expected)


def test_a_task_that_cannot_serve_is_refused_before_the_run(tmp_path, photos, finished_run):
    swapped = tmp_path / "swapped"
    class_folders(swapped / "train", first=50)
    class_folders(swapped / "val")
    cases = [
        ("repulsive", "", photos, "several heads"),
        ("distillation", "", photos, "needs one"),
        ("distillation", "cifar_resnet20.cifar10", photos, "does not know the classes a, b, c"),
        ("distillation", finished_run, swapped, "was trained on 12 of the images"),
    ]
    for task, teacher, data, message in cases:
        recipe = write(tmp_path / "r.toml", f"{TINY_RECIPE}task = '{task}'\nteacher = '{teacher}'")
        with pytest.raises(ZooError, match=message):
            bp_zoo.train("cifar_resnet20_se", data, tmp_path / "run", recipe=recipe)
    assert not (tmp_path / "run").exists()


def task_recipes(folder, teacher):
    """Each with a block that draws noise or has a loss of its own."""
    extra = {
        "abn": "task = 'gain'\nmixup = 0.2",
        "pma": "task = 'repulsive'",
        "bayes": f"task = 'distillation'\nteacher = '{teacher}'",
    }
    return {
        f"cifar_resnet20_{block}": write(folder / f"{block}.toml", TINY_RECIPE + text) for block, text in extra.items()
    }


def test_tasks_resume_exactly(tmp_path, photos, finished_run, monkeypatch):
    real = Learner.step

    def stopping(learner, step, *arguments):
        if step == 5:
            signal.raise_signal(signal.SIGINT)
        return real(learner, step, *arguments)

    for model, recipe in task_recipes(tmp_path, finished_run).items():
        whole = bp_zoo.train(model, photos, tmp_path / "whole" / model, recipe=recipe)
        with monkeypatch.context() as patch, pytest.raises(Stopped):
            patch.setattr(Learner, "step", stopping)
            bp_zoo.train(model, photos, tmp_path / model, recipe=recipe)
        assert bp_zoo.train(model, photos, tmp_path / model)["sha256"] == whole["sha256"]
    assert RunFolder(tmp_path / model).public_record()["recipe"]["teacher"] == finished_run.name


TOGETHER = """
import sys, torch, bp_zoo
from bp_zoo.training.learner import Learner

def step(learner, *arguments, real=Learner.step):
    totals = real(learner, *arguments)
    weights = torch.cat([p.detach().flatten() for p in learner.model.parameters()])
    first, second = learner.accelerator.gather(weights[None])
    assert torch.equal(first, second)
    return totals

Learner.step = step
data, out, *pairs = sys.argv[1:]
for model, recipe in zip(pairs[::2], pairs[1::2]):
    bp_zoo.train(model, data, f"{out}/{model}", recipe=recipe, accumulate=2)
"""


def test_tasks_keep_two_processes_in_step(tmp_path, photos, finished_run):
    recipes, script = task_recipes(tmp_path, finished_run), write(tmp_path / "together.py", TOGETHER)
    launch = "-m torch.distributed.run --nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0"
    pairs = [word for pair in recipes.items() for word in pair]
    python(*launch.split(), "--local-addr", "127.0.0.1", script, photos, tmp_path, *pairs)
    assert [RunFolder(tmp_path / model).record()["setup"]["processes"] for model in recipes] == [2, 2, 2]
