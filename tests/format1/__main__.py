import os
import shutil
import signal
import tempfile
from contextlib import chdir, suppress
from pathlib import Path
from unittest.mock import patch

import timm
from bp_zoo.errors import Stopped

import bp_zoo
from bp_zoo.hub.weights import find_weight, record
from bp_zoo.training.learner import Learner
from tests.format1 import DATA_SETS, FOLDER, NETWORK, write_data

real_step = Learner.step


def stopping_step(self, step, *arguments):
    if step == 2:
        os.kill(os.getpid(), signal.SIGINT)
    return real_step(self, step, *arguments)


with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
    write_data(Path())
    bp_zoo.save_model(timm.create_model("cifar_resnet20", layers=(1, 1, 1), channels=(4, 4, 4)), "network")
    options = {"recipe": "tiny.toml", "epochs": 8, "pretrained": False, "precision": "fp32"}
    for data in DATA_SETS:
        bp_zoo.train(NETWORK, data, f"finished/{data}", **options)
        with patch.object(Learner, "step", stopping_step), suppress(Stopped):
            bp_zoo.train(NETWORK, data, f"stopped/{data}", **options)
    bp_zoo.compare("roboflow", "comparison", blocks=["se"], seeds=1, recipe="tiny.toml", precision="fp32")
    bp_zoo.update_leaderboard("board", models=["finished/plain"], data="plain", runs=["comparison"], speed=True)
    os.environ["BP_ZOO_INDEX"] = "index"
    weight = find_weight("finished/plain")
    record(weight.name, weight.entry)
    shutil.copy(weight.file, f"index/{weight.name}.safetensors")
    shutil.copytree("board/records", FOLDER / "board" / "records", dirs_exist_ok=True)
    shutil.copy("board/results.csv", FOLDER / "board")
    bulky = shutil.ignore_patterns("model", "logs", "plots", "index.html", "README.md", "results.csv", ".lock")
    shutil.copytree("comparison", FOLDER / "comparison", ignore=bulky, dirs_exist_ok=True)
    for name in ("network", "finished", "stopped", "index"):
        shutil.copytree(name, FOLDER / name, ignore=shutil.ignore_patterns(".lock"), dirs_exist_ok=True)
