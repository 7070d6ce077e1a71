import shutil
from pathlib import Path

import pandas as pd
import pytest

import bp_zoo
from bp_zoo import ZooError
from bp_zoo.leaderboard import update
from bp_zoo.utils.files import read_json, write_json


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def board(tmp_path, monkeypatch, finished_run, photos):
    """A user's own board with one model."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(photos, "photos")
    shutil.copytree(finished_run / "model", "=model")
    bp_zoo.update_leaderboard("board", models=["=model"], data="photos")
    return tmp_path / "board"


def test_regenerating_leaves_no_diff_and_rendering_needs_no_data(board, cli, finished_run):
    assert cli("leaderboard", "--out", board, "--run", finished_run, "--render-only")[0] == 0
    before = files(board)
    assert cli("leaderboard", "--out", board)[0] == 0 and files(board) == before
    table = pd.read_csv(board / "results.csv")
    assert table.model.tolist() == ["cifar_resnet20_bp:expansion=2", "'=model"] and table.top1.round(2).nunique() == 1
    assert table.evidence.tolist() == ["run records", "can be re-evaluated"]
    shutil.rmtree("photos")
    (board / "README.md").unlink()
    code, _, error = cli("leaderboard", "--out", board)
    assert code == 0 and "photos keeps its recorded rows" in error and files(board) == before
    assert "nothing was checked" in cli("leaderboard", "--out", board, "--check")[2]


@pytest.mark.parametrize("key, change, code", [("top1", -200 / 11, 0), ("top1", -300 / 11, 1), ("params", 1, 1)])
def test_check_writes_nothing_and_fails_beyond_two_images(board, cli, key, change, code):
    [path] = (board / "records" / "scores").iterdir()
    write_json(path, read_json(path) | {key: read_json(path)[key] + change})
    before = files(board)
    assert cli("leaderboard", "--out", board, "--check")[0] == code and files(board) == before


def test_a_subset_does_not_replace_a_larger_sets_row(board, cli):
    before = files(board)
    shutil.rmtree("photos/val/b")
    assert "keeps its recorded row" in cli("leaderboard", "--out", board)[2] and files(board) == before
    assert "is not the recorded" in cli("leaderboard", "--out", board, "--check")[2]


def test_interruption_leaves_the_old_files_whole(board, monkeypatch):
    def interrupted(path, content):
        path.write_text("half")
        raise KeyboardInterrupt

    before = files(board)
    monkeypatch.setattr(Path, "write_bytes", interrupted)
    with pytest.raises(KeyboardInterrupt):
        bp_zoo.update_leaderboard(board)
    assert files(board) == before


def test_speed_is_measured_only_on_request(board, monkeypatch):
    measure = update.measure_speeds
    monkeypatch.setattr(update, "measure_speeds", lambda models: measure(models, rounds=1, budget=0))
    assert bp_zoo.update_leaderboard(board).table.latency_ms.isna().all()
    measured = bp_zoo.update_leaderboard(board, speed=True).table
    assert measured.images_per_second[0] > 0 and "fp32" in measured.speed_hardware[0]
    assert bp_zoo.update_leaderboard(board).table.equals(measured)


def test_a_foreign_folder_and_a_second_try_at_a_seed_are_refused(board, finished_run):
    with pytest.raises(ZooError, match="holds other files"):
        bp_zoo.update_leaderboard("photos")
    again = shutil.copytree(finished_run, "again")
    write_json(Path(again, "result.json"), read_json(finished_run / "result.json") | {"sha256": "0"})
    with pytest.raises(ZooError, match="already has another run"):
        bp_zoo.update_leaderboard(board, runs=[finished_run, again], evaluate_again=False)
