import numpy as np
import pytest

from bp_zoo.analysis.summary import summary
from bp_zoo.analysis.verdict import compare_variants

PLAIN = [90.1, 89.9, 90.0]


def runs(images=10_000, **top1):
    shared = {"backbone": "net", "options": {}, "images": images, "recipe_name": "any", "data": {}, "macs": 1}
    shared["gates"] = {"variation": {"a": 0.1}, "held_top1": None}
    return [
        shared | {"block": block, "seed": seed, "top1": value, "params": 0 if block == "plain" else len(block)}
        for block, values in top1.items()
        for seed, value in enumerate(values)
    ]


def said(records):
    return summary(compare_variants(records))


def order(records):
    return [variant.block for variant in compare_variants(records).variants]


@pytest.mark.parametrize(
    "blocks, seeds, images, noise", [(6, 3, 10_000, 0.3), (3, 3, 120, 0.4), (6, 2, 30, 2), (2, 5, 359, 0.3)]
)
def test_equal_models_are_called_different_at_most_one_time_in_twenty(blocks, seeds, images, noise):
    generator, trials, called = np.random.default_rng(0), 2000, 0
    for _ in range(trials):
        top1 = 90 + generator.normal(0, 1, seeds) + generator.normal(0, noise, (blocks + 1, seeds))
        top1 = np.round(top1 * images / 100) * 100 / images
        found = compare_variants(runs(images, plain=top1[0], **{f"b{i}": row for i, row in enumerate(top1[1:])}))
        called += any(each.difference and each.difference.verdict != "within noise" for each in found.variants)
    assert called / trials <= 0.05


@pytest.mark.parametrize(
    "top1, expected",
    [
        ({"bp": [91]}, "Verdict: one seed, no verdict."),
        ({}, "Verdict: no block has a finished run."),
        (
            {"bp": [90.0, 90.2, 90.1]},
            "Verdict: no block differs from the plain network beyond noise (no gain above 0.4). "
            "Cannot be told from the best: bp, plain; the cheapest of these is plain.",
        ),
        (
            {"se": [80.0, 80.1, 79.9]},
            "Verdict: no block beats the plain network beyond noise; below it: se. The best is plain.",
        ),
        (
            {"cbam": [90.9, 91.0, 91.1], "bp": [91.05, 90.95, 90.85], "se": [80.0, 80.1, 79.9]},
            "Verdict: cbam wins, 1.00 ± 0.24 points above the plain network; also above it: bp; below it: se. "
            "Cannot be told from the best: cbam, bp; the cheapest of these is bp. "
            "Add the block static to learn whether the gains come from attention or from extra parameters.",
        ),
    ],
)
def test_summary(top1, expected):
    assert said(runs(plain=PLAIN, **top1)) == expected


def test_the_controls_say_where_a_gain_comes_from():
    records = runs(plain=PLAIN, static=[91, 90.9, 91.1], se=[92.9, 93.1, 93], eca=[91.1, 91.2, 91], bp=[92.1, 92, 91.9])
    for run in records[3:]:
        variation = dict.fromkeys("abc", 0.1 if run["block"] in ("se", "eca") else 0.001)
        run["gates"] = {"variation": variation, "held_top1": run["top1"] - 50 * variation["a"]}
    text = said(records)
    assert "The gain of se needs the image: it is 2.00 above static, and its top-1 moves by -5.00 with" in text
    assert "The gain of eca may come from extra parameters" in text and "The gain of bp is not from attention" in text
    assert text.endswith("Most gates ended constant in bp, so attention was hardly tested there.")


def test_one_noisy_block_is_named_and_does_not_set_the_bound_of_the_others():
    steady = {"se": [90.0, 90.2], "bp": [90.1, 89.9], "eca": [89.9, 90.0]}
    records = runs(plain=PLAIN, cbam=[89.4, 90.4], **steady)
    found = {variant.block: variant.difference for variant in compare_variants(records).variants}
    assert found["cbam"].margin > 10 * found["se"].margin
    assert f"({found['se'].ruled_out}, except perhaps for cbam, whose runs vary more)" in said(records)
    assert "except" not in said(runs(plain=PLAIN, **steady))


def test_a_verdict_on_unmeasured_gates_says_so():
    records = runs(plain=PLAIN, bp=[90.0])
    del records[-1]["gates"]
    assert "Not every block's gates were measured" in said(records)


def test_seeds_that_agree_on_one_image_prove_nothing():
    assert "no block differs" in said(runs(120, plain=[90] * 3, se=[90 + 100 / 120] * 3))


def test_a_block_with_one_seed_does_not_widen_the_intervals_of_the_others():
    tested = {"plain": PLAIN, "bp": [91, 90.5, 91.2]}
    alone, beside = (compare_variants(runs(**tested, **more)).variants[0] for more in ({}, {"se": [90], "eca": [89]}))
    assert alone.block == "bp" and alone.difference == beside.difference


def test_a_good_seed_does_not_lift_a_block_above_plain_where_seeds_matter():
    assert order(runs(plain=[90, 85, 88], bp=[90.4, 85.2, 88.3], se=[89.5])) == ["bp", "plain", "se"]


def test_without_plain_the_order_is_that_of_top1():
    records = runs(bp=[80], se=[82], eca=[81])
    assert order(records) == ["se", "eca", "bp"] and said(records) == "Verdict: the plain network has no finished run."
