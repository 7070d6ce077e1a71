import os
import signal
import threading
import time
from types import SimpleNamespace

import pandas as pd
import psutil
import pytest
import timm
import torch
from safetensors.torch import save

import bp_zoo
from bp_zoo import ZooError
from bp_zoo.analysis.records import Records
from bp_zoo.comparison.campaign import starting_order
from bp_zoo.comparison.crew import Crew, Layout
from bp_zoo.comparison.design import FILES, Design
from bp_zoo.comparison.estimate import Estimate
from bp_zoo.data.sources import open_source
from bp_zoo.training.run_folder import RunFolder, finished_runs, locked
from bp_zoo.utils.errors import Stopped
from tests.support import ROOT, TINY_RECIPE, class_folders, write


def test_compare_survives_a_failure_and_then_does_only_what_is_left(tmp_path, cli, photos, recipe):
    command = ["compare", photos, "--out", tmp_path, "--recipe", recipe, "--blocks", "SE,bp:pooling=avg", "--seeds", 2]
    (tmp_path / "comparison.json").write_text("{}")
    with locked(tmp_path / "cifar_resnet20_se" / "seed1"):
        code, out, error = cli(*command, "--jobs", 2)
    assert code == 1 and "6 of 6 runs to do" in error and "about" in error and "cifar_resnet20_se/seed1" in error
    assert "one seed only: se" in out

    finished = tmp_path / "cifar_resnet20" / "seed0" / "result.json"
    written = finished.stat().st_mtime_ns
    code, out, error = cli(*command, "--recipe", f"{recipe.parent}/./{recipe.name}")  # the same one, spelt otherwise
    assert code == 0 and "1 of 6 runs to do" in error and finished.stat().st_mtime_ns == written
    table = pd.read_csv(tmp_path / "results.csv").set_index("block")
    runs = [tmp_path / "cifar_resnet20_bp-pooling=avg" / f"seed{seed}" for seed in (0, 1)]
    scores = [score["top1"] for score in bp_zoo.evaluate(runs, photos)]
    assert table.top1["bp:pooling=avg"] == pytest.approx(sum(scores) / 2, abs=1e-3) and set(table.seeds) == {2}
    records = pd.DataFrame(run.record() for run in finished_runs(tmp_path)).replace({"bp": "bp:pooling=avg"})
    expected = bp_zoo.analyse(records, images=11).set_index("block")
    assert table.verdict.dropna().to_dict() == expected.verdict.to_dict() and out.splitlines()[-1].startswith("Verdict")
    assert "holds a different run" in cli(*command, "--epochs", 3)[2]


def test_a_block_that_is_added_later_is_computed_as_the_first_runs_were(tmp_path, photos, recipe):
    shared = {"seeds": 1, "jobs": 1}
    bp_zoo.compare(photos, tmp_path, blocks=["se"], recipe=recipe, precision="fp16", accumulate=2, **shared)
    for change in ({"precision": "fp32"}, {"accumulate": 1}):
        with pytest.raises(ZooError, match="computed in fp16, with 2"):
            bp_zoo.compare(photos, tmp_path, blocks=["eca"], **shared, **change)
    assert len(bp_zoo.compare(photos, tmp_path, blocks=["se", "eca"], **shared).boards) == 1
    record = RunFolder(tmp_path / "cifar_resnet20_eca" / "seed0").record()
    assert (record["train_precision"], record["micro_batches"]) == ("fp16", 2)


def workers():
    children = [child for child in psutil.Process().children() if child.status() != psutil.STATUS_ZOMBIE]
    return [child for child in children if any("popen_loky" in word for word in child.cmdline())]


def test_a_killed_worker_costs_one_run_and_ctrl_c_saves_the_next(tmp_path, photos, recipe, capsys):
    def wait_for(file):
        deadline = time.monotonic() + 200
        while not file.exists() and time.monotonic() < deadline:
            time.sleep(0.02)

    def meddle():
        wait_for(tmp_path / "cifar_resnet20" / "seed0" / "run.json")
        workers()[0].kill()
        wait_for(tmp_path / "cifar_resnet20_eca" / "seed0" / "metrics.csv")
        workers()[0].terminate()
        wait_for(tmp_path / "cifar_resnet20_se" / "seed0" / "metrics.csv")
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=meddle, daemon=True).start()
    with pytest.raises(Stopped):
        bp_zoo.compare(photos, tmp_path, recipe=recipe, epochs=5000, blocks=["eca", "se"], seeds=1, jobs=1)
    error = capsys.readouterr().err
    assert (
        "20, seed 0: failed: its process was killed" in error and "eca, seed 0: failed: its process was told" in error
    )
    assert not workers()
    with locked(tmp_path / "cifar_resnet20_se" / "seed0"):
        assert RunFolder(tmp_path / "cifar_resnet20_se" / "seed0").load()[1].step >= 4


def test_photos_get_grafted_resnet18_finetune_and_three_seeds(tmp_path):
    images = open_source(class_folders(tmp_path, count=1, size=(200, 150))).read("all")
    requests = [job.request for job in Design.of(None, data="x", blocks=["bp", "BP:expansion=8"]).jobs(images)]
    assert [(r.model.name, r.seed) for r in requests[:3]] == [
        ("resnet18.a1_in1k", 0),
        ("resnet18_bp.graft_a1_in1k", 0),
        ("resnet18.a1_in1k", 1),
    ]
    assert [r.seed for r in requests[5:]] == [2, 3] and {r.recipe for r in requests} == {"finetune"}


def test_several_workers_start_each_seeds_slowest_run_first(photos):
    jobs = Design.of(None, data="x", blocks=["se", "bp"], seeds=[7, 0]).jobs(open_source(photos).read("val"))
    runs = {job.folder: job for job in jobs}
    estimates = {folder: Estimate(seconds, 1) for folder, seconds in zip(runs, [1, 3, 2, 4, 5, 6], strict=True)}
    assert [estimates[folder].seconds for folder in starting_order(runs, estimates, 2)] == [3, 2, 1, 6, 5, 4]
    assert starting_order(runs, estimates, 1) == list(runs)


@pytest.mark.parametrize(
    "gigabytes, small, jobs, expected",
    [(1, True, None, (4, 8)), (10, True, None, (2, 4)), (1, False, None, (2, 1)), (1, True, 6, (2, 3))],
)
def test_small_runs_share_a_gpu_as_far_as_its_memory_goes(monkeypatch, tmp_path, gigabytes, small, jobs, expected):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=80 * 2**30))
    crew = Crew(torch.device("cuda"), {}, tmp_path)
    assert crew.layout([Estimate(1, gigabytes * 2**30, small)] * 50, jobs) == Layout(*expected)


def test_a_shipped_recipe_is_recorded_under_one_name_however_it_is_typed(photos):
    jobs = Design.of(None, data="x", recipe="CIFAR-30").jobs(open_source(photos).read("val"))
    assert {job.request.recipe for job in jobs} == {"cifar-30"}


@pytest.mark.filterwarnings("error:A worker was restarted")
def test_grafts_of_one_backbone_stand_on_one_board(hub, tmp_path, photos):
    hub.add("timm/resnet18.a1_in1k", {"model.safetensors": save(timm.create_model("resnet18").state_dict())})
    recipe = write(tmp_path / "r.toml", TINY_RECIPE + "pretrained = true")
    choices = {"backbones": ["resnet18"], "blocks": ["eca", "cbam"], "seeds": 1, "recipe": recipe, "epochs": 1}
    result = bp_zoo.compare(photos, tmp_path / "out", jobs=1, **choices)
    assert [len(board.rows) for board in result.boards] == [3] and result.verdict.startswith(
        "Verdict: one seed, no verdict."
    )


def test_the_papers_tables(photos):
    images = open_source(photos).read("val")
    assert [len(Design.of(path.stem).jobs(images)) for path in sorted(FILES.iterdir())] == [70, 20, 20, 25, 20, 27]
    screened = {run["block"] for run in Records(ROOT / "leaderboard").runs() if run["recipe_name"] == "screening"}
    assert {"plain", *Design.of("screening").blocks} == screened


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"blocks": ["bq"]}, "no block 'bq'"),
        ({"blocks": ["bp:expansion=0"]}, "expansion"),
        ({"backbones": ["vgg"]}, "no backbone vgg"),
        ({"seeds": 0}, "seeds"),
        ({"seeds": 20240101}, "write a list: 20240101,20240101"),
        ({"metric": "AUC"}, "AUC is for two classes"),
        ({"metric": "recall"}, "balanced_accuracy"),
        ({"folds": 1}, "folds"),
        ({"fold": "1/3"}, "--folds K"),
        ({"folds": 3, "split": "val"}, "without --split"),
        ({"resolution": 0.5, "folds": 3}, "without folds"),
        ({"sbatch": ["mem=1G"]}, "goes with --slurm"),
        ({"recipe": "finetune", "backbones": ["cifar_resnet20"]}, "grafted weights"),
    ],
)
def test_bad_design_is_refused(tmp_path, photos, arguments, message):
    with pytest.raises(ZooError, match=message):
        bp_zoo.compare(photos, tmp_path / "out", **arguments)
    assert not (tmp_path / "out").exists()
