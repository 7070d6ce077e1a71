"""The statistics against SciPy's, and by seeded simulation: six blocks, three seeds, a deviation of 0.35."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import dunnett, t, ttest_1samp

import bp_zoo
from bp_zoo import ZooError
from bp_zoo.analysis.dunnett import critical, plain_seeds, planned_margin
from bp_zoo.analysis.family import Family

BLOCKS = [f"b{number}" for number in range(6)]


def boards(trials, seeds=3, baseline=3, gain=0.0, noisier=1.0):
    generator = np.random.default_rng(0)
    for _ in range(trials):
        rows = generator.normal(0, 0.35, (7, max(seeds, baseline)))
        rows[0], rows[5] = rows[0] + gain, rows[5] * noisier
        blocks = {block: dict(enumerate(row[:seeds])) for block, row in zip(BLOCKS, rows, strict=False)}
        yield {"plain": dict(enumerate(rows[6, :baseline])), **blocks}


def has_verdict(scores, **options):
    family = Family(scores, **options)
    return any(family.difference(block).verdict != "within noise" for block in BLOCKS)


def frame(**top1):
    rows = [(block, seed, value) for block, own in top1.items() for seed, value in enumerate(own)]
    return pd.DataFrame(rows, columns=["block", "seed", "top1"])


@pytest.mark.parametrize("baseline, least", [(3, 0.6), (6, 0.68)])
def test_a_gain_of_one_point_is_found(baseline, least):
    assert np.mean([Family(s).difference("b0").verdict == "better" for s in boards(4000, 3, baseline, 1)]) >= least


@pytest.mark.parametrize("baseline, noisier", [(3, 1), (6, 1), (3, 4), (6, 4), (3, 10)])
def test_false_verdicts_stay_at_one_in_twenty(baseline, noisier):
    """About four times the deviation is the worst case, at just over 5%; the simulation's own error is 0.35 points."""
    rate = np.mean([has_verdict(scores) for scores in boards(4000, 3, baseline, noisier=noisier)])
    assert rate <= (0.06 if noisier == 4 else 0.05)


@pytest.mark.parametrize("noisier, rate", [(1, 0.025), (4, 0.1)])
def test_two_seeds_rely_on_the_blocks_being_equally_noisy(noisier, rate):
    found = np.mean([has_verdict(scores) for scores in boards(4000, 2, 4, noisier=noisier)])
    assert found == pytest.approx(rate, abs=0.012)


def test_adding_a_seed_and_looking_again_does_not_inflate_them():
    def ever(scores):
        for look, seeds in enumerate(range(3, 11), 1):
            counts = dict.fromkeys(BLOCKS, seeds) | {"plain": plain_seeds(seeds, 6)}
            if has_verdict({b: dict(list(scores[b].items())[:n]) for b, n in counts.items()}, look=look):
                return True
        return False

    assert np.mean([ever(scores) for scores in boards(600, 10, 20)]) <= 0.05


def test_the_best_is_among_the_contenders_and_a_planned_margin_is_what_comes():
    families = [Family(scores) for scores in boards(500, 6, 12, gain=0.01)]
    assert np.mean(["b0" in family.contenders for family in families]) >= 0.95
    margins = [family.difference("b0").margin for family in families]
    assert np.median(margins) == pytest.approx(planned_margin(0.35, 6, 12, 6, 1), rel=0.08)


def test_plain_is_a_contender_unless_a_block_is_better():
    families = [Family(scores) for scores in boards(300, 4, 9, gain=0.5)]
    unbeaten = [each for each in families if all(each.difference(block).verdict != "better" for block in BLOCKS)]
    assert len(unbeaten) > 50 and all("plain" in each.contenders for each in unbeaten)
    assert any("plain" not in each.contenders for each in families)


def test_critical_values_are_scipys_and_with_one_block_students():
    generator = np.random.default_rng(0)
    *samples, control = (generator.normal(size=count) for count in (2, 3, 3, 6, 8))
    found, difference = dunnett(*samples, control=control, rng=0), samples[0].mean() - control.mean()
    theirs = (found.confidence_interval().high[0] - difference) * found.statistic[0] / difference
    assert critical((2, 3, 3, 6), 8, 17, 0.05) == pytest.approx(theirs, rel=2e-3)
    assert critical((2,), 2, 1, 0.001) == pytest.approx(t.ppf(0.9995, 1), rel=1e-4)
    assert critical((3,), 5, 6, 0.05, 1) == pytest.approx(t.ppf(0.95, 6), rel=1e-4)


def test_runs_are_paired_only_where_the_seeds_matter():
    found = bp_zoo.analyse(frame(plain=[90, 85, 88, 80], bp=[90.5, 86.2, 88.9, 80.3]))
    assert found.high[0] == pytest.approx(ttest_1samp([0.5, 1.2, 0.9, 0.3], 0).confidence_interval().high, 1e-4)
    assert np.mean([Family(scores).paired for scores in boards(500)]) < 0.03


def test_folds_are_paired_and_allow_for_their_overlap():
    runs = frame(plain=[90, 89, 91, 90], bp=[90.5, 90.2, 91.9, 90.3]).assign(fold=[1, 2, 3, 4] * 2)
    margin = t.ppf(0.975, 3) * np.std([0.5, 1.2, 0.9, 0.3], ddof=1) * (1 / 4 + 1 / 3) ** 0.5
    assert bp_zoo.analyse(runs).high[0] == pytest.approx(0.725 + margin, 1e-4)
    assert bp_zoo.analyse(runs[:-1]).verdict[0] == "one seed, no verdict"


def test_one_seed_of_plain_gives_no_verdict():
    found = bp_zoo.analyse(frame(plain=[66.7], bp=[66.26, 66.32]))
    assert found.verdict.tolist() == ["one seed, no verdict"] and found.difference[0] == pytest.approx(-0.41)


def test_analyse_takes_a_table_as_people_keep_it():
    clean = frame(plain=[90.1, 89.9, 90], se=[91, 91.1, 90.9], bp=[90.2, 90, 89.8], eca=[95])
    kept = clean.replace({"plain": " Plain"}).astype({"top1": str}).rename(columns=str.title).assign(note="x")
    found = bp_zoo.analyse(kept.reindex(range(12))[::-1])
    pd.testing.assert_frame_equal(found, bp_zoo.analyse(clean))
    assert found.block.tolist() == ["eca", "se", "bp"] and found.difference.round(6).tolist() == [5, 1, 0]
    assert found.verdict.tolist() == ["one seed, no verdict", "better", "within noise"]
    assert found.ruled_out[2] == "no gain above 0.5" and 0.4 < found.high[2] == pytest.approx(-found.low[2])


@pytest.mark.parametrize(
    "runs, message",
    [
        (frame(base=[1, 2], se=[1, 3]), "must be called plain"),
        (frame(plain=[1, 2], se=[1, "n/a"]), "row 3 lacks"),
        (frame(plain=[1, 2]).drop(columns="seed"), "one column each of seed"),
        (pd.concat([frame(plain=[1, 2])] * 2), "plain has seed 0 twice"),
        (frame(plain=[1, 1], se=[2, 2]), "no noise at all"),
    ],
)
def test_a_table_that_cannot_be_analysed_is_refused(runs, message):
    with pytest.raises(ZooError, match=message):
        bp_zoo.analyse(runs)
