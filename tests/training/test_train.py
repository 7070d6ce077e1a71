import errno
import json
import os
import shutil
import signal
from pathlib import Path
from unittest.mock import Mock

import pandas as pd
import pytest
import timm
import torch
from safetensors.torch import load_file

import bp_zoo
from bp_zoo import ZooError
from bp_zoo.attention import PAPER_BLOCKS
from bp_zoo.data.preprocess import Preprocessing
from bp_zoo.data.sources import open_source
from bp_zoo.models.names import parse_model
from bp_zoo.training.learner import Learner
from bp_zoo.training.plan import Images, Plan, Request
from bp_zoo.training.run_folder import RunFolder, locked
from bp_zoo.utils.errors import Stopped
from tests.support import CLASSES, TINY_RECIPE, encoded, parquet, picture, write

FAST = 'muon_lr = 0.05\nsizes = [8, 12]\npadding_mode = "reflect"\nalternate_flips = true\nema_decay = 0.9\n'
MODERN = 'optimizer = "adamw"\nmixup = 0.4\ncutmix = 1.0\nlabel_smoothing = 0.1\nema_decay = 0.9\n'


def weights(out):
    return (out / "model" / "model.safetensors").read_bytes()


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def before_step(monkeypatch, number, action):
    real = Learner.step

    def step(self, step, *arguments):
        if step == number:
            action(self)
        return real(self, step, *arguments)

    monkeypatch.setattr(Learner, "step", step)


def test_run_gives_a_timm_folder_that_scores_as_recorded(finished_run, photos):
    record = RunFolder(finished_run).record()
    model = timm.create_model(f"local-dir:{finished_run / 'model'}", pretrained=True)
    assert model.pretrained_cfg["label_names"] == list(CLASSES) and model.pretrained_cfg["input_size"] == (3, 8, 8)
    assert record["top1"] == bp_zoo.evaluate(finished_run, photos)[0]["top1"] > 90
    assert (record["format"], record["options"], record["versions"]["torch"][:2]) == (2, {"expansion": 2}, "2.")
    assert pd.read_csv(finished_run / "metrics.csv").epoch.tolist() == [1, 2, 3, 4, 5, 6]
    assert {path.suffix for path in snapshot(finished_run)} == {".json", ".csv", ".safetensors"}


def test_order_names_and_format_of_the_files_do_not_change_a_run(tmp_path, photos, recipe, finished_run):
    for split in ("train", "val"):
        pairs = [tuple(map(int, file.stem.split("_"))) for file in sorted((photos / split).glob("*/*"), reverse=True)]
        images = [encoded(picture(*pair), "BMP") for pair in pairs]
        parquet(tmp_path / "data" / f"{split}.parquet", images, label=([label for label, _ in pairs], list(CLASSES)))
    bp_zoo.train(
        "cifar_resnet20_bp", tmp_path / "data", tmp_path / "run", recipe=recipe, epochs=6, options={"expansion": 2}
    )
    assert weights(tmp_path / "run") == weights(finished_run)


def test_every_block_sees_the_same_batches_and_backbone(tmp_path, photos, recipe, monkeypatch):
    seen, real = [], Learner.step

    def step(self, step, factor, micro_batches, size):
        seen.append(micro_batches[0][0] if step else self.model.layer3[2].conv2.weight.detach().clone())
        return real(self, step, factor, micro_batches, size)

    monkeypatch.setattr(Learner, "step", step)
    for name in ("cifar_resnet20", "cifar_resnet20_srm"):  # 33 images leave SRM's BN one over
        bp_zoo.train(name, photos, tmp_path / name, recipe=recipe, seed=3)
    assert len(seen) == 16 and all(torch.equal(a, b) for a, b in zip(seen[:8], seen[8:], strict=True))


def test_from_scratch_every_block_has_the_same_preprocessing_whatever_weights_it_has(photos, tmp_path):
    recipe, images = write(tmp_path / "r.toml", "epochs = 1\nbatch_size = 8\nlr = 0.1"), Images.of(open_source(photos))
    for names in (("resnet18", "resnet18_eca", "resnet18_sk"), ("cifar_resnet20", "cifar_resnet20_sk")):
        assert (
            len(
                {
                    Preprocessing.of(Plan.of(Request(parse_model(name), "x", str(recipe)), images).model)
                    for name in names
                }
            )
            == 1
        )


def test_accumulation_does_not_change_the_recipe(tmp_path, photos):
    """On a network without BN, whose statistics are those of a micro-batch."""
    recipe = write(tmp_path / "r.toml", TINY_RECIPE.replace("size = 8\naug", "size = 32\naug") + "mixup = 1.0")
    for micro_batches in (1, 3):
        bp_zoo.train(
            "test_convnext",
            photos,
            tmp_path / str(micro_batches),
            recipe=recipe,
            accumulate=micro_batches,
            precision="fp32",
        )
    one, three = (load_file(tmp_path / name / "model" / "model.safetensors") for name in "13")
    torch.testing.assert_close(one, three, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize(
    "extra, number, precision",
    [
        ("nesterov = true", signal.SIGTERM, "fp32"),
        (MODERN, signal.SIGINT, "bf16"),
        ("", signal.SIGINT, "fp16"),
        (FAST, signal.SIGTERM, "bf16"),
        (FAST, signal.SIGTERM, "fp16"),
    ],
)
def test_signal_inside_epoch_two_saves_and_resumes_exactly(tmp_path, photos, monkeypatch, extra, number, precision):
    text = TINY_RECIPE.replace("pad-crop", "resized-crop") if extra == MODERN else TINY_RECIPE
    text = text.replace("\nsize = 8", "\nsize = 12") if extra == FAST else text
    options = {"recipe": write(tmp_path / "r.toml", text + extra), "precision": precision}
    whole = bp_zoo.train("cifar_resnet20_cbam", photos, tmp_path / "whole", **options)
    before_step(monkeypatch, 5, lambda _: os.kill(os.getpid(), number))
    with pytest.raises(Stopped, match="step 6"):
        bp_zoo.train("cifar_resnet20_cbam", photos, tmp_path / "broken", **options)
    resumed = bp_zoo.train("cifar_resnet20_cbam", photos, tmp_path / "broken", **options)
    assert weights(tmp_path / "broken") == weights(tmp_path / "whole")
    assert [row["train_loss"] for row in resumed["metrics"]] == [row["train_loss"] for row in whole["metrics"]]


def test_a_resumed_run_keeps_its_precision_and_accumulation(tmp_path, photos, recipe, monkeypatch):
    arithmetic = {"precision": "fp16", "accumulate": 2}
    bp_zoo.train("cifar_resnet20", photos, tmp_path / "whole", recipe=recipe, **arithmetic)
    before_step(monkeypatch, 2, lambda _: os.kill(os.getpid(), signal.SIGINT))
    with pytest.raises(Stopped):
        bp_zoo.train("cifar_resnet20", photos, tmp_path / "run", recipe=recipe, **arithmetic)
    for change in ({"precision": "fp32"}, {"accumulate": 1}):
        with pytest.raises(ZooError, match="holds a different run"):
            bp_zoo.train("cifar_resnet20", photos, tmp_path / "run", recipe=recipe, **change)
    bp_zoo.train("cifar_resnet20", photos, tmp_path / "run", recipe=recipe)
    assert weights(tmp_path / "run") == weights(tmp_path / "whole")


def test_a_run_that_ran_out_of_memory_before_its_first_checkpoint_can_accumulate(tmp_path, photos, recipe, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(Learner, "step", Mock(side_effect=MemoryError))
        bp_zoo.train("cifar_resnet20", photos, tmp_path, recipe=recipe)
    record = bp_zoo.train("cifar_resnet20", photos, tmp_path, recipe=recipe, accumulate=2)
    assert record["micro_batches"] == record["setup"]["accumulate"] == 2


def test_full_disk_keeps_the_last_checkpoint(tmp_path, photos, recipe, monkeypatch, finished_run):
    def full(path, content):
        path.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")

    options = {"recipe": recipe, "epochs": 6, "options": {"expansion": 2}}
    with monkeypatch.context() as patch:
        before_step(patch, 6, lambda _: patch.setattr(Path, "write_bytes", full))
        with pytest.raises(ZooError, match=r"No space left.*checkpoint is kept"):
            bp_zoo.train("cifar_resnet20_bp", photos, tmp_path, **options)
    assert RunFolder(tmp_path).load()[1].step == 4 and not list(tmp_path.glob(".*.partial"))
    bp_zoo.train("cifar_resnet20_bp", photos, tmp_path, **options)
    assert weights(tmp_path) == weights(finished_run)


def test_non_finite_loss_stops_the_run(tmp_path, photos, recipe, monkeypatch):
    before_step(monkeypatch, 5, lambda learner: learner.model.fc.bias.data.fill_(torch.nan))
    with pytest.raises(ZooError, match="loss became non-finite at step 6"):
        bp_zoo.train("cifar_resnet20", photos, tmp_path, recipe=recipe)
    assert RunFolder(tmp_path).load()[1].step == 4


def test_folder_is_never_overwritten(tmp_path, cli, finished_run, photos, recipe):
    run, data = shutil.copytree(finished_run, tmp_path / "run"), shutil.copytree(photos, tmp_path / "data")
    same = ["train", "cifar_resnet20_bp", "--data", data, "--recipe", recipe, "--option", "expansion=2", "--epochs", 6]
    before = snapshot(run)
    assert cli(*same, "--out", run)[0] == 0
    for change, message in [(["--seed", 1], "seed is 0, not 1"), (["--epochs", 7], "epochs is 6, not 7")]:
        assert message in cli(*same, *change, "--out", run)[2]
    with locked(run):
        assert "going on now" in cli(*same, "--out", run)[2]
    assert "holds other files" in cli(*same, "--out", data)[2]
    write(data / "train" / "a" / "0_0.png", encoded(picture(0, 99)))
    assert "train_digest" in cli(*same, "--out", run)[2]
    assert snapshot(run) == before
    write(run / "run.json", json.dumps({"format": 99}))
    assert "upgrade" in cli(*same, "--out", run)[2]


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["--recipe", "fast"], "no recipe 'fast'"),
        (["--epochs", "0"], "epochs = 0"),
        (["--option", "pooling=mean"], "pooling must be"),
        (["--tracker", "tensorbored"], "tensorbored"),
        (["--precision", "int8"], "int8"),
        (["--accumulate", "0"], "accumulate"),
        (["--device", "cuda:1"], "no device 'cuda:1' here; choose from auto, cpu"),
    ],
)
def test_bad_argument_is_refused_before_the_data_is_opened(tmp_path, cli, arguments, message):
    code, _, error = cli("train", "cifar_resnet20_bp", "--data", "nowhere", "--out", tmp_path / "run", *arguments)
    assert code == 1 and message in error and not (tmp_path / "run").exists()


def test_tensorboard_gets_each_epoch(tmp_path, photos, recipe):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    record = bp_zoo.train("cifar_resnet20", photos, tmp_path, recipe=recipe, trackers=["tensorboard"])
    logged = EventAccumulator(str(tmp_path / "logs")).Reload().Scalars("train_loss")
    assert [event.value for event in logged] == pytest.approx([row["train_loss"] for row in record["metrics"]])


@pytest.mark.parametrize("block", PAPER_BLOCKS)
def test_finetune_makes_grafted_gates_depend_on_the_input_without_saturating(tmp_path, photos, block):
    backbone = timm.create_model(
        "cifar_resnet18", layers=(1, 1, 1, 1), channels=(16, 32, 64, 256), zero_init_last=False
    )
    backbone.pretrained_cfg["input_size"] = (3, 16, 16)
    bp_zoo.save_model(bp_zoo.add_attention(backbone, block), tmp_path / "graft")
    record = bp_zoo.train(f"local-dir:{tmp_path / 'graft'}", photos, tmp_path / "run", epochs=25)
    assert record["recipe_name"] == "finetune"
    for gates in bp_zoo.gate_values(tmp_path / "run", photos / "val").values():
        assert gates.std(0).mean() > 1e-3
        assert ((gates > 0.05) & (gates < 0.95)).mean() > 0.8
