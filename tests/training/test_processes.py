"""Runs in real processes: killed, and cooperating."""

import pandas as pd
import torch
from safetensors.torch import load_file

import bp_zoo
from bp_zoo.training.run_folder import RunFolder
from tests.support import TINY_RECIPE, python, write

# Each attempt is a fork, so that the imports are paid once. A seeded choice among the calls of torch's operators
# and of the file system decides when it gets SIGKILL; every third dies halfway through writing a checkpoint.
KILLER = """
import os, pathlib, random, signal, sys, torch, torch._dynamo, bp_zoo.training.train
from bp_zoo.training.run_folder import RunFolder

data, out, recipe = sys.argv[1:]
choices = random.Random(0)
MOMENTS = [(os, "fsync"), (os, "replace"), (torch.Tensor, "backward"), (torch.nn.functional, "cross_entropy")]

def die():
    os.kill(os.getpid(), signal.SIGKILL)

def write_half(path, content, write=pathlib.Path.write_bytes):
    if "checkpoint" in path.name:
        write(path, content[: len(content) // 2])
        die()
    return write(path, content)

def counted(function):
    def call(*args, **kwargs):
        global left
        left -= 1
        return function(*args, **kwargs) if left else die()
    return call

for attempt in range(11):
    left = choices.randrange(1, 32) if attempt < 10 else -1
    if not (child := os.fork()):
        if attempt % 3 == 2:
            pathlib.Path.write_bytes = write_half
        for owner, name in MOMENTS:
            setattr(owner, name, counted(getattr(owner, name)))
        bp_zoo.train("cifar_resnet20_bp", data, out, recipe=recipe, epochs=14)
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), RunFolder(out).epochs_done(), flush=True)
"""


def test_ten_kills_end_with_the_unbroken_runs_weights(tmp_path, photos, recipe):
    attempts = [line.split() for line in python("-c", KILLER, photos, tmp_path / "killed", recipe).splitlines()]
    assert [code for code, _ in attempts] == ["-9"] * 10 + ["0"]
    assert len({epochs for _, epochs in attempts}) > 4
    whole = bp_zoo.train("cifar_resnet20_bp", photos, tmp_path / "whole", recipe=recipe, epochs=14)
    assert RunFolder(tmp_path / "killed").record()["sha256"] == whole["sha256"]
    assert not list((tmp_path / "killed").rglob("*.partial"))


def test_two_processes_follow_the_recipe_of_one_and_score_each_sample_once(tmp_path, photos):
    recipe = write(tmp_path / "r.toml", TINY_RECIPE.replace("size = 8\naug", "size = 32\naug") + "cutmix = 1.0")
    model = "test_convnext"  # no BN, so that the weights can be compared too
    one = bp_zoo.train(model, photos, tmp_path / "one", recipe=recipe, epochs=4, precision="fp32")
    launch = "-m torch.distributed.run --nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0"
    command = f"--local-addr 127.0.0.1 -m bp_zoo train {model} --epochs 4 --precision fp32 --accumulate 2"
    out = python(*launch.split(), *command.split(), "--data", photos, "--recipe", recipe, "--out", tmp_path / "two")
    two = RunFolder(tmp_path / "two").record()
    assert two["setup"]["processes"] == 2 and out.count("top-1") == 1
    assert (two["images"], two["hits"]) == (11, one["hits"])
    curves = [pd.DataFrame(run["metrics"]).drop(columns="seconds") for run in (one, two)]
    assert curves[0].lr.tolist() == curves[1].lr.tolist()
    pd.testing.assert_frame_equal(*curves, atol=1e-3)
    weights = [load_file(tmp_path / name / "model" / "model.safetensors") for name in ("one", "two")]
    torch.testing.assert_close(*weights, rtol=1e-3, atol=1e-5)
