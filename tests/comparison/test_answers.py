"""What a comparison's report says, and what it takes to get there: seeds, looks, folds and metrics."""

import shutil

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

import bp_zoo
from bp_zoo import ZooError
from bp_zoo.comparison import campaign
from bp_zoo.comparison.orders import trained
from bp_zoo.data.partition import partition
from bp_zoo.data.sources import open_source
from bp_zoo.schema.data_options import DataOptions
from bp_zoo.training.run_folder import RunFolder
from bp_zoo.utils.files import read_json, write_json
from tests.support import class_folders, encoded, picture, write


@pytest.fixture
def in_process(monkeypatch):
    """Train without workers, which take longer to start than these runs do."""

    def train(self, crew, runs, pending, *_):
        problems = {order.out: trained([order], self.place.device, 1)[0] for order in pending.values()}
        return {out: problem for out, problem in problems.items() if problem}

    monkeypatch.setattr(campaign.Campaign, "_train_here", train)


@pytest.fixture
def invented(monkeypatch, finished_run):
    """Stand in for training with scores that deviate by 0.35."""

    def train(self, crew, runs, pending, *_):
        for folder, order in pending.items():
            plan = campaign.Plan.of(order.request, self.images(runs[folder].fold))
            write_json(order.out / "run.json", read_json(finished_run / "run.json") | plan.spec(order.arithmetic))
            top1 = np.random.default_rng(list(str(folder).encode())).normal(70, 0.35)
            scored = {"top1": top1, "images": 10_000, "hits": "AAAA" * 417}
            write_json(order.out / "result.json", read_json(finished_run / "result.json") | scored)
        return {}

    monkeypatch.setattr(campaign.Campaign, "_train_here", train)
    monkeypatch.setattr("bp_zoo.reporting.report.draw_pictures", lambda board, folder: {})


def seeds_of(result):
    return result.table.set_index("block").seeds.to_dict()


def test_the_report_is_on_the_whole_folder_and_counts_its_looks(invented, tmp_path, photos, recipe):
    def compare(blocks, **options):
        return bp_zoo.compare(photos, tmp_path / "out", blocks=blocks, recipe=recipe, **options)

    first = compare(["se", "eca"])
    assert seeds_of(first) == {"plain": 4, "se": 3, "eca": 3} and "look" not in first.verdict
    assert compare(["se"], seeds=2).verdict == first.verdict
    wider = compare(["bp", "cbam", "srm", "fca"])
    assert len(wider.table) == 7 and seeds_of(wider)["plain"] == 4 and "look" not in wider.verdict
    for _ in range(2):
        assert "this is look 2, and its intervals are widened to 99.5%" in compare(["se"], seeds=4).verdict
    board = bp_zoo.update_leaderboard(tmp_path / "board", runs=[tmp_path / "out"], evaluate_again=False)
    assert any("look 2" in each.verdict for each in board.boards)


def test_a_resolution_plans_its_seeds_once_and_is_no_look(invented, tmp_path, photos, recipe, capsys):
    options = {"blocks": ["se", "eca", "srm", "fca"], "recipe": recipe}
    result = bp_zoo.compare(photos, tmp_path, resolution=0.5, **options)
    seeds = seeds_of(result)
    assert f"±0.5 needs {seeds['se']} seeds for each block and {seeds['plain']} for plain" in capsys.readouterr().err
    assert 3 < seeds["se"] < 10 and 0.35 < result.table.seed_margin.median() < 0.65 and "look" not in result.verdict
    assert seeds_of(bp_zoo.compare(photos, tmp_path, resolution=0.5, **options)) == seeds
    with pytest.raises(ZooError, match="100 seeds would resolve"):
        bp_zoo.compare(photos, tmp_path, resolution=0.01, **options)


def test_cross_validation_scores_every_image_and_writes_what_a_paper_needs(in_process, tmp_path, recipe):
    data, out = class_folders(tmp_path / "my-home" / "=50%_photos", ["=a", "b"], count=12), tmp_path / "out"
    options = {"blocks": ["se"], "recipe": shutil.copy(recipe, data.parent), "epochs": 8}
    result = bp_zoo.compare(data, out, folds=3, metric="Balanced accuracy", **options)
    assert result.verdict.startswith("Verdict on balanced accuracy: no block differs")
    assert set(result.table.images) == {24} and set(result.table.commonest_class) == {50}
    folds = [pd.read_csv(out / "cifar_resnet20_se" / f"seed{seed}" / "predictions.csv") for seed in range(3)]
    files = sorted(file.relative_to(data).as_posix() for file in data.glob("*/*"))
    assert sorted(pd.concat(folds).file.str.lstrip("'")) == files
    assert all(fold.label.value_counts().tolist() == [4, 4] for fold in folds)
    [score] = bp_zoo.evaluate(out / "cifar_resnet20_se" / "seed1", data)
    assert score["data_digest"] == RunFolder(out / "cifar_resnet20_se" / "seed1").record()["data_digest"]
    recall = pd.read_csv(out / "recall.csv").groupby("block").recall.mean()
    assert recall.to_dict() == pytest.approx(result.table.set_index("block").balanced_accuracy.to_dict(), abs=1e-2)
    assert pd.read_csv(out / "confusion.csv").groupby("block")["count"].sum().tolist() == [24, 24]
    shared = {file.name: file.read_text() for file in out.glob("[!.]*.*")}
    assert [name for name, text in shared.items() if "my-home" in text] == []
    assert r"=50\%\_photos" in shared["table.tex"] and r"se~\cite{se}" in shared["table.tex"]
    assert "@inproceedings{se," in shared["references.bib"] and "paired by fold" in shared["README.md"]
    assert bp_zoo.compare(data, out, **options).verdict.startswith("Verdict: ")


@pytest.fixture(scope="module")
def grouped(tmp_path_factory):
    """Patients with 1 to 4 images each, and one class three times as common as the other."""
    root = tmp_path_factory.mktemp("grouped")
    for patient in range(40):
        for number in range(1 + patient % 7 % 4):
            label = int(patient % 4 == 0)
            write(root / "ab"[label] / f"p{patient}_{number}.png", encoded(picture(label, 10 * patient + number)))
    return root


@given(st.integers(2, 6))
def test_folds_cover_the_images_once_evenly_and_in_whole_groups(grouped, folds):
    options = (DataOptions(fold=f"{number}/{folds}", group=r"name:p(\d+)") for number in range(1, folds + 1))
    parts = [partition(open_source(grouped, each)) for each in options]
    scored = [file for each in parts for file in each.test.files]
    assert sorted(scored) == sorted([*parts[0].train.files, *parts[0].test.files])
    assert all(not {*each.train.groups} & {*each.test.groups} for each in parts)
    assert np.ptp([np.bincount(each.test.labels) for each in parts], axis=0).max() <= 3


def test_noise_at_95_to_5_is_called_no_better_than_guessing(tmp_path, recipe, cli):
    for number in range(100):
        write(tmp_path / "noise" / "ab"[number < 5] / f"{number}.png", encoded(picture(0, number)))
    out = cli("train", "cifar_resnet20", "--data", tmp_path / "noise", "--recipe", recipe, "--out", tmp_path / "run")[1]
    assert "no better than always guessing the commonest class (95.00)" in out
    table, scores = pd.read_csv(tmp_path / "run" / "predictions.csv"), RunFolder(tmp_path / "run").record()["by_class"]
    of_b = np.where(table.predicted == "b", table.probability, 1 - table.probability)
    assert scores == pytest.approx(
        {
            "balanced_accuracy": 100 * metrics.balanced_accuracy_score(table.label, table.predicted),
            "macro_f1": 100 * metrics.f1_score(table.label, table.predicted, average="macro"),
            "auc": 100 * metrics.roc_auc_score(table.label, of_b),
        },
        abs=1e-3,
    )


def test_a_board_of_ones_own_names_no_absolute_path_and_is_still_checked(tmp_path, finished_run, photos):
    bp_zoo.update_leaderboard(tmp_path / "board", models=[str(finished_run)], data=str(photos))
    for file in (file for file in (tmp_path / "board").rglob("*") if file.is_file()):
        text = f"{file.name} {file.read_text()}"
        assert not any(path.parent.name in text for path in (finished_run, photos)), file.name
    for data in (None, str(photos)):
        assert not bp_zoo.update_leaderboard(tmp_path / "board", data=data, check=True).kept
    assert pd.read_csv(tmp_path / "board" / "results.csv").model.tolist() == ["./run"]
