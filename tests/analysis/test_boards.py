import base64
import shlex

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

import bp_zoo
from bp_zoo.analysis.boards import by_evidence, make_boards
from bp_zoo.analysis.records import setting
from bp_zoo.analysis.rows import command, wilson
from bp_zoo.training.run_folder import RunFolder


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
    assert se["seed_margin"] == pytest.approx(4.30265 * (200 / 2 + 125 / 2) ** 0.5, rel=1e-4)
    assert se["image_margin"] == pytest.approx(19.6 * (0.3 * 0.25 - 0.15**2) ** 0.5, rel=1e-4)


@pytest.mark.parametrize(
    ("seeds", "variation", "expected"),
    [(2, 0.1, "few"), (1, 0.1, "many"), (2, 0.0, "many"), (2, None, "many")],
    ids=["live", "no verdict", "constant", "unmeasured"],
)
def test_a_verdict_on_live_gates_comes_before_more_seeds(finished_run, seeds, variation, expected):
    def runs(recipe_name, seeds, variation):
        record = RunFolder(finished_run).record() | {"options": {}, "recipe_name": recipe_name}
        record.pop("gates", None)
        if variation is not None:
            record["gates"] = {"variation": {"a": variation}, "held_top1": None}
        return [
            record | {"block": block, "seed": seed, "top1": 50.0 + seed}
            for block in ("plain", "se")
            for seed in range(seeds)
        ]

    boards = make_boards([*runs("many", 5, None), *runs("few", seeds, variation)], [], {})
    assert by_evidence(boards)[0].variants[0].first["recipe_name"] == expected


def test_a_score_of_weights_that_were_since_replaced_is_not_shown(finished_run):
    run = RunFolder(finished_run).record() | {"weights": "net.tag"}
    for checksum, expected in ((run["sha256"], 12.0), ("older", run["top1"])):
        [board] = make_boards(
            [run],
            [
                run
                | {
                    "model": "net.tag",
                    "untrained_attention": False,
                    "precision": "fp32",
                    "top1": 12.0,
                    "sha256": checksum,
                }
            ],
            {},
        )
        assert board.rows[0]["top1"] == round(expected, 3)


@given(st.integers(0, 500))
def test_wilson(right):
    interval = binomtest(right, 500).proportion_ci(method="wilson")
    assert wilson(right / 5, 500) == pytest.approx((100 * interval.low, 100 * interval.high), abs=1e-5)


def test_a_perfect_or_null_score_lies_within_its_interval():
    assert all(wilson(100, images)[1] == 100 and wilson(0, images)[0] == 0 for images in range(1, 500))


def test_another_backbone_does_not_widen_a_boards_intervals(finished_run):
    record = RunFolder(finished_run).record() | {"options": {}}
    runs = [record | {"block": b, "seed": s, "top1": 30.0 * s + len(b)} for b in ("plain", "se") for s in range(3)]
    alone, beside = (make_boards(each, [], {})[0] for each in (runs, runs + [run | {"backbone": "z"} for run in runs]))
    assert alone.rows == beside.rows


def test_boards_that_differ_in_precision_are_named_by_it(finished_run):
    run = RunFolder(finished_run).record() | {"train_precision": "fp32"}
    boards = make_boards([run, run | {"train_precision": "bf16"}], [], {})
    for board, precision in zip(boards, ("fp32", "bf16"), strict=True):
        assert f" in {precision}, " in board.title and f"--{precision}--" in board.key and "form" not in board.title
    assert "fp32" not in make_boards([run], [], {})[0].title


def test_a_rows_command_makes_a_run_for_the_same_board(cli, photos, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first = bp_zoo.train("cifar_resnet20", photos, "first", recipe="digits", epochs=1, precision="bf16", accumulate=2)
    code, _, error = cli(*shlex.split(command(first))[1:])
    assert code == 0, error
    again = RunFolder("runs/cifar_resnet20").record()
    assert (again["train_precision"], again["micro_batches"]) == ("bf16", 2)
    assert (setting(again), again["sha256"]) == (setting(first), first["sha256"])
