"""What a CPU can show of GPUs, clusters and other platforms. scripts/benchmark.py has the checks that need a GPU."""

import os
import signal
from pathlib import Path
from unittest.mock import Mock

import pytest
import timm
import torch
from accelerate import Accelerator
from torch._subclasses.fake_tensor import FakeTensorMode

import bp_zoo
from bp_zoo import ZooError
from bp_zoo.attention import BLOCKS
from bp_zoo.training.learner import Learner
from bp_zoo.training.recipe import load_recipe
from bp_zoo.utils.feeding import forked
from bp_zoo.utils.files import write_text
from bp_zoo.utils.machine import computing_in, memory_format, switched

CPU = torch.device("cpu")


def learner(recipe, precision, device=CPU, block="bp"):
    model = timm.create_model(f"cifar_resnet20_{block}", layers=(1, 1, 1), zero_init_last=False)
    return Learner(model, load_recipe(recipe), 0, Accelerator(cpu=True), device, precision)


def batch():
    return [(torch.randint(256, (4, 8, 8, 3), dtype=torch.uint8), torch.arange(4))]


@pytest.mark.parametrize("recipe", ["cifar-30", "cifar-fast"])
def test_a_first_step_that_fp16_skips_leaves_the_momentum_at_zero(recipe, monkeypatch):
    monkeypatch.setattr(torch, "empty_like", lambda tensor, **_: torch.full_like(tensor, torch.nan))
    skipping = learner(recipe, "fp16")
    skipping.scaler = torch.amp.GradScaler("cpu", init_scale=2.0**60, backoff_factor=2.0**-55)
    skipping.step(0, 1, batch(), 4)
    assert not any(value.any() for key, value in skipping.state().items() if "momentum" in key)
    skipping.step(1, 1, batch(), 4)
    assert all(value.isfinite().all() for value in skipping.state().values())
    assert skipping.state()["optimizer/fc.weight/momentum_buffer"].any()


@pytest.mark.parametrize("name", BLOCKS)
def test_every_block_keeps_to_its_device(name):
    with FakeTensorMode(), torch.device("cuda"):
        block, x = BLOCKS[name].sample(), torch.randn(2, 64, 7, 7)
    with x.fake_mode, torch.no_grad():
        assert block(x).is_cuda and block.eval()(x).is_cuda


@pytest.mark.parametrize("recipe", ["cifar-fast", "finetune", "modern-imagenet"])
def test_a_training_step_keeps_to_its_device(recipe, monkeypatch):
    """Fake tensors refuse to mix devices. Autograd's engine wants a driver, so the gradients are stand-ins."""

    def backward(loss):
        assert loss.is_cuda
        for parameter in training.model.parameters():
            parameter.grad = torch.ones_like(parameter)

    monkeypatch.setattr(torch.Tensor, "backward", backward)
    monkeypatch.setattr(
        torch, "_fused_sgd_", lambda *lists, **_: torch._foreach_addcmul_(*lists)
    )  # it has no fake form
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor)
    monkeypatch.setattr(torch.nn.Module, "to", lambda module, *_, **__: module)
    monkeypatch.setattr(torch.cuda, "default_generators", [Mock()])
    with FakeTensorMode():
        with torch.device("cuda"):
            model = timm.create_model("cifar_resnet20_bp", layers=(1, 1, 1))
        values = load_recipe(recipe, ema_decay=0.0)  # a copy of the model would get a fake mode of its own
        training = Learner(model, values, 0, Accelerator(cpu=True), torch.device("cuda"), "fp32")
        training.train_at(16)
        assert training.step(0, 1.0, batch(), 4).is_cuda
        assert all(tensor.is_cuda for tensor in training.state().values())


def test_a_folder_resumes_with_the_recipe_that_it_began_with(tmp_path, photos):
    first = bp_zoo.train("cifar_resnet20", photos, tmp_path / "old", recipe="cifar-30", epochs=1)
    (tmp_path / "old" / "result.json").unlink()
    assert bp_zoo.train("cifar_resnet20", photos, tmp_path / "old", epochs=1)["sha256"] == first["sha256"]
    assert bp_zoo.train("cifar_resnet20", photos, tmp_path / "new", epochs=1)["recipe_name"] == "cifar-fast"


def test_fp32_is_true_in_both_passes_whatever_the_user_has_set():
    backends, seen = (torch.backends.cudnn.conv, torch.backends.cuda.matmul), []
    training = learner("cifar-30", "fp32")
    training.model.conv1.weight.register_hook(lambda _: seen.extend(each.fp32_precision for each in backends))
    with switched(backends[0], fp32_precision="tf32"), switched(backends[1], fp32_precision="tf32"):
        with computing_in("fp32", CPU):
            seen.extend(each.fp32_precision for each in backends)
        training.step(0, 1, batch(), 4)
        assert seen == ["ieee"] * 4 and [each.fp32_precision for each in backends] == ["tf32"] * 2


def test_apples_gpus_do_not_get_channels_last():
    assert [memory_format(torch.device(name)) for name in ("mps", "cuda")] == [
        torch.contiguous_format,
        torch.channels_last,
    ]


def test_the_first_line_names_the_device(tmp_path, cli, photos, recipe):
    error = cli("train", "cifar_resnet20", "--data", photos, "--recipe", recipe, "--out", tmp_path, "--device", "CPU")[
        2
    ]
    assert ", cpu (" in error.splitlines()[0]


@pytest.mark.parametrize("plugin", ["DEEPSPEED", "FSDP"])
def test_a_config_that_would_not_share_gradients_is_refused(tmp_path, monkeypatch, plugin):
    monkeypatch.setenv(f"ACCELERATE_USE_{plugin}", "true")
    with pytest.raises(ZooError, match="plain data parallelism only"):
        bp_zoo.train("cifar_resnet20", "digits", tmp_path)


def test_forked_readers_keep_the_order_outlive_a_stop_signal_and_report_in_one_line():
    def read(item):
        signal.raise_signal(signal.SIGTERM)
        if item == 5:
            raise ZooError("5.png is damaged")
        return item, os.getpid()

    results = forked(read, range(8), 2, pin=False)
    items, processes = zip(*(next(results) for _ in range(5)), strict=True)
    assert items == (0, 1, 2, 3, 4) and len({*processes, os.getpid()}) == 3
    with pytest.raises(ZooError, match=r"^5.png is damaged$"):
        next(results)


def test_a_file_is_replaced_once_its_reader_lets_go_as_windows_demands(tmp_path, monkeypatch):
    refusals, real = [PermissionError()] * 2, Path.replace

    def replace(scratch, path):
        if refusals:
            raise refusals.pop()
        real(scratch, path)

    monkeypatch.setattr(Path, "replace", replace)
    write_text(tmp_path / "metrics.csv", "new")
    assert (tmp_path / "metrics.csv").read_text() == "new"
