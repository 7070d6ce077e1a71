"""From records to boards: which rows stand together."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from bp_zoo.analysis.records import Experiment, experiment_key, setting, slug
from bp_zoo.analysis.rows import Speeds, data_in_words, listed_row, reference_rows, scored_in_words, trained_row
from bp_zoo.analysis.summary import summary
from bp_zoo.analysis.verdict import Outcome, VariantResult, compare_variants
from bp_zoo.schema.model import PLAIN
from bp_zoo.schema.row import Cells, Row, TrainedRow
from bp_zoo.schema.run import RunRecord
from bp_zoo.schema.score import Metric, ScoreRecord
from bp_zoo.utils.text import shared_name


@dataclass
class Board:
    """Rows on the same images. Those of runs also share the backbone and the recipe, and have a verdict."""

    title: str
    key: str
    trained: list[TrainedRow] = field(default_factory=list)  # a board has these rows or the listed ones
    listed: list[Row] = field(default_factory=list)
    verdict: str = ""
    outcome: Outcome | None = None

    @property
    def variants(self) -> list[VariantResult]:
        return self.outcome.variants if self.outcome else []

    @property
    def references(self) -> list[Cells]:
        return reference_rows(self.outcome) if self.outcome else []

    @property
    def rows(self) -> list[Row]:
        return [*self.trained, *self.listed]

    @property
    def ranked(self) -> bool:
        return any(variant.ranked for variant in self.variants)

    @property
    def tests_attention(self) -> bool:
        """Whether a block has a verdict, and gates that are known to react to the image."""
        tested = self.outcome.family.tested if self.outcome else []
        return any(variant.block in tested and variant.mostly_live for variant in self.variants)


def by_evidence(boards: Sequence[Board]) -> list[Board]:
    """Return the boards, the most telling first: ranked, then testing attention, then by seeds before breadth."""

    def evidence(board: Board) -> tuple[bool, bool, int]:
        return board.ranked, board.tests_attention, sum(row["seeds"] ** 2 for row in board.trained)

    return sorted(boards, key=evidence, reverse=True)


def make_boards(
    runs: Sequence[RunRecord], scores: Sequence[ScoreRecord], speeds: Speeds, metric: Metric = "top1"
) -> list[Board]:
    """Return the boards of the runs, then one unranked board for each set of images with other scores."""
    other_scores = {(score["model"], score["data_digest"]): score for score in scores}
    rescored = []
    for run in sorted(runs, key=lambda run: (run["dataset"], experiment_key(run), run["backbone"])):
        score = other_scores.pop((run.get("weights", ""), run["data_digest"]), None)
        if score and score["sha256"] == run["sha256"]:  # the latest scoring of the same file counts
            run = {**run, "top1": score["top1"], "top5": score["top5"], "hits": score["hits"]}
        rescored.append(run)
    return [*_boards_of_runs(rescored, speeds, metric), *_boards_of_scores(list(other_scores.values()), speeds)]


def _boards_of_runs(runs: Sequence[RunRecord], speeds: Speeds, metric: Metric) -> Iterator[Board]:
    """Yield a board for each experiment, backbone and setting.

    Several settings of one recipe are named by their precision if that differs, and are otherwise numbered as forms.
    """
    settings: dict[tuple[Experiment, str], dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    families: dict[tuple[Experiment, str, str, int], list[RunRecord]] = defaultdict(list)
    for run in runs:
        known = settings[experiment_key(run), run["backbone"]][run["train_precision"]]
        if setting(run) not in known:
            known.append(setting(run))
        families[experiment_key(run), run["backbone"], run["train_precision"], known.index(setting(run))].append(run)
    for (experiment, backbone, precision, form), members in families.items():
        outcome, first = compare_variants(members, metric), members[0]
        recipe = f"{experiment.recipe_name} (form {form + 1})" if form else experiment.recipe_name
        names = [recipe, precision] if len(settings[experiment, backbone]) > 1 else [recipe]
        digests = experiment.train_digest[:3] + experiment.test_digest[:3]
        yield Board(
            title=f"{backbone} on {data_in_words(first)}, recipe {' in '.join(names)}, {experiment.epochs} epochs",
            key=slug(first["dataset"], backbone, *names, experiment.epochs, digests),
            trained=[trained_row(variant, outcome, speeds) for variant in outcome.variants],
            verdict=summary(outcome),
            outcome=outcome,
        )


def _boards_of_scores(scores: Sequence[ScoreRecord], speeds: Speeds) -> Iterator[Board]:
    by_images = defaultdict(list)
    for score in scores:
        by_images[score["data_digest"]].append(score)
    for digest, members in by_images.items():
        rows = [listed_row(score, members, speeds) for score in members]
        rows.sort(key=lambda row: (row["backbone"], row["block"] != PLAIN, row["model"]))
        key = slug(shared_name(members[0]["dataset"]), digest[:6])
        yield Board(f"Listed, not ranked: {scored_in_words(members[0])}", key, listed=rows)
