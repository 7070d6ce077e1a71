import base64
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from scipy.stats import binomtest

import bp_zoo
from bp_zoo import ZooError
from bp_zoo.attention import BLOCKS
from bp_zoo.files import read_json, write_json
from bp_zoo.leaderboard import update
from bp_zoo.leaderboard.boards import make_boards, wilson
from bp_zoo.leaderboard.plots import alike, block_colours, pareto
from bp_zoo.leaderboard.report import write_report
from bp_zoo.text import markdown_table, printable
from bp_zoo.training.run_folder import RunFolder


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
    monkeypatch.setattr(update, "measure_speeds", lambda subjects: measure(subjects, rounds=1, budget=0))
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


def test_rows_are_ranked_within_a_backbone_and_recipe_with_both_kinds_of_noise(finished_run):
    def run(block, seed, right, **changes):
        hits = base64.b64encode(np.packbits(np.arange(100) < right)).decode()
        record = RunFolder(finished_run).record() | {"block": block, "options": {}, "seed": seed, "hits": hits}
        return record | {"images": 100, "top1": float(right)} | changes

    runs = [run("plain", 0, 50), run("plain", 1, 60), run("se", 0, 60), run("se", 1, 80, params=1)]
    edited = run("bp", 0, 99, recipe=runs[0]["recipe"] | {"lr": 9.0})
    boards = make_boards([*runs, run("bp", 0, 99, recipe_name="z"), run("bp", 0, 99, train_digest="z"), edited], [], {})
    assert sorted([row["block"] for row in board.rows] for board in boards) == [["bp"]] * 3 + [["se", "plain"]]
    assert len({board.key for board in boards}) == 4
    se = next(board for board in boards if len(board.rows) == 2).rows[0]
    assert (se["top1"], se["difference"], se["verdict"]) == (70, 15, "within noise")
    assert se["seed_margin"] == pytest.approx(12.7062 * 5, rel=1e-4)
    assert se["image_margin"] == pytest.approx(19.6 * (0.3 * 0.25 - 0.15**2) ** 0.5, rel=1e-4)


def test_a_screening_says_that_it_does_not_rank_and_does_not(finished_run, tmp_path):
    record = RunFolder(finished_run).record() | {"recipe_name": "screening", "options": {}}
    top1 = {"se": 90.0, "plain": 50.0, "bp": 10.0}
    runs = [record | {"block": block, "top1": top1[block], "seed": seed} for block in top1 for seed in range(5)]
    [board] = make_boards(runs, [], {})
    shown = [(row["block"], row["difference"], row["verdict"]) for row in board.rows]
    assert shown == [("plain", None, ""), ("bp", -40, ""), ("se", 40, "")]
    write_report(tmp_path, [board], title="")
    assert not (tmp_path / "plots").exists()
    for page in ((tmp_path / name).read_text() for name in ("README.md", "index.html")):
        assert "shows that a block learns, and does not rank it" in page and "plots/" not in page


def test_a_score_of_weights_that_were_since_replaced_is_not_shown(finished_run):
    run = RunFolder(finished_run).record() | {"weights": "net.tag"}
    for checksum, expected in ((run["sha256"], 12.0), ("older", run["top1"])):
        [board] = make_boards([run], [run | {"model": "net.tag", "top1": 12.0, "sha256": checksum}], {})
        assert board.rows[0]["top1"] == round(expected, 3)


@given(st.integers(0, 500))
def test_wilson(right):
    interval = binomtest(right, 500).proportion_ci(method="wilson")
    assert wilson(right / 5, 500) == pytest.approx((100 * interval.low, 100 * interval.high), abs=1e-5)


@pytest.mark.parametrize("others", [["eca", "bp:pooling=avg"], list(BLOCKS)])
def test_no_two_rows_of_a_plot_share_a_colour(others):
    colours = block_colours([{"block": block} for block in ("plain", "se", *others)])
    assert len(set(colours.values())) == len(colours) and colours.keys() >= set(others)
    assert colours["se"] == block_colours([{"block": "se"}])["se"]


def test_only_rows_with_the_same_seeds_contend_for_the_pareto_front():
    se, plain, bp = ({"block": b, "seed_list": s} for b, s in (("se", "0"), ("plain", "0 1 2"), ("bp", "0 1 2")))
    assert alike([se, plain, bp]) == [plain, bp]
    assert alike([bp, se]) == [bp]


def test_pareto_front():
    assert pareto([(3, 9), (1, 5), (2, 4), (1, 6), (4, 9)]) == [(1, 6), (3, 9)]


@given(st.text("a_*`|\\[]()<>&!#~\n:/", min_size=1).map(lambda text: f"x {text} y"))
def test_any_text_stays_text_in_a_markdown_cell(text):
    tokens = MarkdownIt("gfm-like", {"linkify": False}).parse(markdown_table(["h"], [[text]]))
    cell = [token for token in tokens if token.type == "inline"][1]
    assert [(child.type, child.content) for child in cell.children] == [("text", printable(text))]
