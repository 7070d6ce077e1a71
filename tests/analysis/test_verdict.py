import numpy as np
import pytest
from scipy.stats import ttest_1samp

from bp_zoo.analysis.verdict import compare_variants, paired, sentence


def runs(images=10_000, **top1):
    shared = {"backbone": "net", "options": {}, "images": images, "recipe_name": "any"}
    return [shared | {"block": b, "seed": s, "top1": v} for b, values in top1.items() for s, v in enumerate(values)]


def test_interval_is_the_paired_t_interval_with_bonferronis_correction():
    differences = [0.5, 1.2, 0.9, 0.3]
    difference = paired(differences, 10_000, 5)
    assert difference.mean + difference.margin == pytest.approx(
        ttest_1samp(differences, 0).confidence_interval(0.99).high
    )


@pytest.mark.parametrize(
    "blocks, seeds, images, noise", [(6, 3, 10_000, 0.3), (3, 3, 120, 0.4), (6, 2, 30, 2), (2, 5, 359, 0.3)]
)
def test_equal_models_are_called_different_at_most_one_time_in_twenty(blocks, seeds, images, noise):
    generator, trials, called = np.random.default_rng(0), 2000, 0
    for _ in range(trials):
        top1 = 90 + generator.normal(0, 1, seeds) + generator.normal(0, noise, (blocks + 1, seeds))
        top1 = np.round(top1 * images / 100) * 100 / images
        found = compare_variants(runs(images, plain=top1[0], **{f"b{i}": row for i, row in enumerate(top1[1:])}))
        called += "no block differs" not in sentence(found)
    assert called / trials <= 0.05


@pytest.mark.parametrize(
    "top1, expected",
    [
        (
            {"bp": [91]},
            "Verdict: one seed, no verdict. Rows that share only seed 0 with plain are compared with its 90.00 there.",
        ),
        ({"bp": [90.5, 84.5, 88]}, "Verdict: no block differs from the plain network beyond noise."),
        (
            {"bp": [91, 86, 89], "se": [80, 75, 78]},
            "Verdict: bp wins, 1.00 ± 0.04 points above the plain network; below it: se.",
        ),
        ({"se": [80, 75, 78]}, "Verdict: no block beats the plain network beyond noise; below it: se."),
    ],
)
def test_sentence(top1, expected):
    assert sentence(compare_variants(runs(plain=[90, 85, 88], **top1))) == expected


def test_seeds_that_agree_on_one_image_prove_nothing():
    assert paired([100 / 120] * 3, 120, 1).verdict == "within noise"


def test_a_block_with_one_seed_does_not_widen_the_intervals_of_the_others():
    tested = {"plain": [90, 85, 88], "bp": [91, 85.5, 89.2]}
    bp = next(variant for variant in compare_variants(runs(**tested, se=[90], eca=[91])) if variant.block == "bp")
    assert 0.9 + bp.difference.margin == pytest.approx(ttest_1samp([1, 0.5, 1.2], 0).confidence_interval().high)


def test_a_good_seed_does_not_lift_a_block_above_plain():
    found = compare_variants(runs(plain=[90, 85, 88], bp=[91, 85, 88], se=[89.5], eca=[90.2, 85]))
    assert [variant.block for variant in found] == ["bp", "eca", "plain", "se"]
    assert "only seeds 0, 1 with plain are compared with its 87.50 there" in sentence(found)


def test_without_plain_the_order_is_that_of_top1():
    assert [variant.block for variant in compare_variants(runs(bp=[80], se=[82], eca=[81]))] == ["se", "eca", "bp"]
