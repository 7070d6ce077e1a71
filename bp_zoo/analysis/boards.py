"""From records to boards: which rows stand together."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from bp_zoo.analysis.records import Experiment, experiment_key, setting, slug
from bp_zoo.analysis.rows import Speeds, listed_row, trained_row
from bp_zoo.analysis.verdict import VariantResult, compare_variants, sentence
from bp_zoo.schema.model import PLAIN
from bp_zoo.schema.row import Row, TrainedRow
from bp_zoo.schema.run import RunRecord
from bp_zoo.schema.score import ScoreRecord


@dataclass
class Board:
    """Rows on the same images. Those of runs also share the backbone and the recipe, and have a verdict."""

    title: str
    key: str
    trained: list[TrainedRow] = field(default_factory=list)  # a board has these rows or the listed ones
    listed: list[Row] = field(default_factory=list)
    verdict: str = ""
    variants: list[VariantResult] = field(default_factory=list)

    @property
    def rows(self) -> list[Row]:
        return [*self.trained, *self.listed]

    @property
    def ranked(self) -> bool:
        return any(variant.ranked for variant in self.variants)


def make_boards(runs: Sequence[RunRecord], scores: Sequence[ScoreRecord], speeds: Speeds) -> list[Board]:
    """Return the boards of the runs, then one unranked board for each set of images with other scores."""
    other_scores = {(score["model"], score["data_digest"]): score for score in scores}
    rescored = []
    for run in sorted(runs, key=lambda run: (run["dataset"], experiment_key(run))):
        score = other_scores.pop((run.get("weights", ""), run["data_digest"]), None)
        if score and score["sha256"] == run["sha256"]:  # the latest scoring of the same file counts
            run = {**run, "top1": score["top1"], "top5": score["top5"], "hits": score["hits"]}
        rescored.append(run)
    return [*_boards_of_runs(rescored, speeds), *_boards_of_scores(list(other_scores.values()), speeds)]


def _boards_of_runs(runs: Sequence[RunRecord], speeds: Speeds) -> Iterator[Board]:
    """Yield a board for each experiment, backbone and setting. Further settings of one recipe are numbered as forms."""
    settings: dict[tuple[Experiment, str], list[str]] = defaultdict(list)
    families: dict[tuple[Experiment, int], list[RunRecord]] = defaultdict(list)
    for run in runs:
        known = settings[experiment_key(run), run["backbone"]]
        if setting(run) not in known:
            known.append(setting(run))
        families[experiment_key(run), known.index(setting(run))].append(run)
    for (experiment, form), members in families.items():
        results, first = compare_variants(members), members[0]
        recipe = f"{experiment.recipe_name} (form {form + 1})" if form else experiment.recipe_name
        digests = experiment.train_digest[:3] + experiment.test_digest[:3]
        for backbone in dict.fromkeys(result.backbone for result in results):
            own = [result for result in results if result.backbone == backbone]
            yield Board(
                title=f"{backbone} on {first['data']['test']}, recipe {recipe}, {experiment.epochs} epochs",
                key=slug(first["dataset"], backbone, recipe, experiment.epochs, digests),
                trained=[trained_row(result, speeds) for result in own],
                verdict=sentence(own),
                variants=own,
            )


def _boards_of_scores(scores: Sequence[ScoreRecord], speeds: Speeds) -> Iterator[Board]:
    by_images = defaultdict(list)
    for score in scores:
        by_images[score["data_digest"]].append(score)
    for digest, members in by_images.items():
        rows = [listed_row(score, members, speeds) for score in members]
        rows.sort(key=lambda row: (row["backbone"], row["block"] != PLAIN, row["model"]))
        yield Board(f"Listed, not ranked: {members[0]['data']}", slug(members[0]["dataset"], digest[:6]), listed=rows)
