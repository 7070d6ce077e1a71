"""`analyse`: verdicts for runs that were trained anywhere."""

import numpy as np
import pandas as pd

from bp_zoo.analysis.family import Family
from bp_zoo.schema.model import PLAIN
from bp_zoo.utils.errors import ZooError, some

COLUMNS = ["block", "difference", "low", "high", "verdict", "ruled_out", "seeds", "among_best"]


def analyse(runs: pd.DataFrame, *, metric: str = "top1", look: int = 1, images: int | None = None) -> pd.DataFrame:
    """Compare each block with the one called `plain`, from a row for each run with its `block`, `seed` and `top1`.

    Return a row for each block, best first: its `difference`, the `low` and `high` ends of its interval, its `verdict`,
    what that has `ruled_out`, its `seeds`, and whether it is `among_best`. All intervals hold together at 95%.

    A column `fold` marks a cross-validation. `metric` names another column to compare. `look` is 2 if you have seen a
    verdict and then added seeds, and so on. `images`, the number scored, guards against seeds that agree by chance.
    """
    if look < 1 or (images is not None and images < 1):
        raise ZooError("look and images count from 1")
    table = _checked(runs, metric.strip().lower())
    unit = "fold" if "fold" in table else "seed"
    scores = {str(block): own.groupby(unit).score.mean().to_dict() for block, own in table.groupby("block", sort=False)}
    family = Family(scores, step=100 / images if images else 0.0, look=look, folds=unit == "fold")
    if family.tested and family.deviation < 1e-9:
        raise ZooError("these scores show no noise at all, so it is unknown; pass images=N, the number scored")
    rows = []
    for block in scores:
        if found := family.difference(block):
            margin, seeds = found.margin or np.nan, int((table.block == block).sum())
            ends = found.mean - margin, found.mean + margin
            rows.append([block, found.mean, *ends, found.verdict, found.ruled_out, seeds, block in family.contenders])
    return pd.DataFrame(rows, columns=COLUMNS).sort_values("difference", ascending=False, ignore_index=True)


def _checked(runs: pd.DataFrame, metric: str) -> pd.DataFrame:
    """Return the runs' block, seed, any fold, and score. Letter case, spaces and empty rows do not matter."""
    table = pd.DataFrame(runs).dropna(how="all").rename(columns=lambda name: str(name).strip().lower())
    keys = ["block", "seed", *(["fold"] if "fold" in table else [])]
    if unclear := [name for name in (*keys, metric) if list(table.columns).count(name) != 1]:
        raise ZooError(f"the runs need one column each of {some(unclear)}; they have {some(table.columns, 8)}")
    table = table[keys].assign(score=pd.to_numeric(table[metric], errors="coerce").astype(float))
    if len(bad := table.index[table.isna().any(axis=1) | ~np.isfinite(table.score)]):
        raise ZooError(f"row {some(bad)} lacks its {', '.join(keys)} or a number for {metric}")
    table["block"] = [PLAIN if name.lower() == PLAIN else name for name in table.block.astype(str).str.strip()]
    if PLAIN not in set(table.block):
        raise ZooError(f"the baseline must be called {PLAIN}; the blocks are {some(table.block.unique(), 8)}")
    if len(twice := table[table.duplicated(keys)]):
        first = f"{twice.block.iloc[0]} has seed {twice.seed.iloc[0]} twice"
        raise ZooError(f"{first}; analyse one backbone, data set and recipe at a time")
    return table
