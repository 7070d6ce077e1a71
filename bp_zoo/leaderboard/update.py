"""`update_leaderboard`: score the zoo's weights again, record what changed, and write the boards."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Final, NamedTuple, Unpack, cast

import pandas as pd

from bp_zoo.analysis.boards import Board, make_boards
from bp_zoo.analysis.records import Records
from bp_zoo.analysis.rows import speed_key
from bp_zoo.attention import PAPER_BLOCKS
from bp_zoo.evaluation.evaluate import evaluate
from bp_zoo.evaluation.speed import TimedModel, measure_speeds
from bp_zoo.leaderboard.aliases import Aliases
from bp_zoo.leaderboard.project import write_project_files
from bp_zoo.models.names import full_name, load_model, parse_model
from bp_zoo.models.resnet import ARCHITECTURES
from bp_zoo.reporting.report import as_frame, write_report
from bp_zoo.schema.data_options import DataKeywords, DataOptions
from bp_zoo.schema.formats import FORMAT
from bp_zoo.schema.index import checkout, read_index
from bp_zoo.schema.model import PLAIN, architecture
from bp_zoo.schema.score import ScoreRecord
from bp_zoo.training.run_folder import finished_runs, refuse_foreign
from bp_zoo.utils.console import note
from bp_zoo.utils.errors import Unreachable, ZooError, some
from bp_zoo.utils.machine import versions

TOLERANCE = 2  # images: another processor rounds differently
EXACT: Final = ("params", "macs", "sha256", "data_digest")


@dataclass(frozen=True)
class Leaderboard:
    """The boards, and the data sets whose recorded rows could not be scored again, with the reason."""

    boards: list[Board]
    kept: dict[str, str]

    @property
    def table(self) -> pd.DataFrame:
        return as_frame(self.boards)


class Evaluation(NamedTuple):
    """Models to score together."""

    dataset: str
    options: DataOptions
    models: list[str]


def zoo_models() -> dict[str, list[str]]:
    """Return every trained weight, and the ResNet-18 and ResNet-50 variants at their default tags, by data set."""
    models: dict[str, list[str]] = defaultdict(list)
    for backbone in ("resnet18", "resnet50"):
        models["imagenet"] += [
            full_name(parse_model(architecture(backbone, block))) for block in (PLAIN, *PAPER_BLOCKS)
        ]
    for name, entry in read_index().items():
        if entry["run"]["architecture"] in ARCHITECTURES:  # a user's own block may not be loaded
            models[entry["run"]["dataset"]].append(name)
    return models


def update_leaderboard(
    out: str | Path | None = None,
    *,
    models: Sequence[str] = (),
    data: str | None = None,
    runs: Sequence[str | Path] = (),
    evaluate_again: bool = True,
    speed: bool = False,
    check: bool = False,
    **data_options: Unpack[DataKeywords],
) -> Leaderboard:
    """Score the weights on a board again and write its files into `out`, by default `leaderboard`.

    `data` limits the scoring to one data set. With `models` too, those are scored on it and added to the board, and
    nothing else is. `runs` are run or comparison folders to record. `check` writes nothing and raises if a recorded
    figure has moved. `speed` measures the speeds again. A row remembers the `data_options` that it was scored with.
    """
    root = checkout()
    folder = Path(out or "leaderboard").expanduser()
    if models and not data:
        raise ZooError("say which data to score the models on, with --data")
    if check and (models or runs or speed or not evaluate_again):
        raise ZooError("--check only scores the recorded rows again; it goes with --data and --out alone")
    given = DataOptions.given(data_options, data or "")
    if given.changed() and not data:
        raise ZooError("say which data these options are for, with --data")
    records = Records(folder)
    refuse_foreign(folder, records.folder.name)
    new_runs = [run.public_record() for path in runs for run in finished_runs(Path(path))]
    recorded = {(score["dataset"], score["model"]): score for score in records.scores()}
    own = records.is_own() or (bool(models) and not records.folder.exists())
    aliases = Aliases(folder, {name for key in recorded for name in key})
    data, added = data and aliases.public(data), [aliases.public(full_name(parse_model(model))) for model in models]
    wanted = [Evaluation(data, given, added)] if data and added else []
    if evaluate_again and not models:
        wanted = _wanted(recorded, {} if own else zoo_models(), data, given)
    kept: dict[str, str] = {}
    scores = list(_scored(wanted, aliases, kept, strict=bool(models)))
    if check:
        _check(scores, recorded)
    else:
        records.open(own)
        for run in new_runs:
            records.put_run(run)
        for score in scores:
            if _supersedes(score, recorded.get((score["dataset"], score["model"]))):
                records.put_score(score)
        if speed:
            _measure(records, aliases)
    boards = make_boards(records.runs(), records.scores(), records.speeds())
    if not boards:
        raise ZooError(f"{folder} has no recorded rows, and none could be scored")
    if not check:
        write_report(folder, boards, title="Leaderboard" if own else "The bp-zoo leaderboard", paper=not own)
        if root and folder.resolve() == (root / "leaderboard").resolve():
            write_project_files(root, boards)
    return Leaderboard(boards, kept)


def _wanted(
    recorded: dict[tuple[str, str], ScoreRecord], zoo: dict[str, list[str]], data: str | None, given: DataOptions
) -> list[Evaluation]:
    """Plan the scoring. Rows on the same images are scored together again, since what is left out depends on that."""
    rows = [(dataset, model) for dataset, models in zoo.items() for model in models] + list(recorded)
    datasets = dict.fromkeys(dataset for dataset, _ in rows)
    if data and data not in datasets:
        raise ZooError(f"no row is for {data!r}; the board's data sets are {', '.join(datasets)}")
    evaluations: dict[tuple[str, str], Evaluation] = {}
    for dataset, model in dict.fromkeys(rows):
        if data in (None, dataset):
            score = recorded.get((dataset, model))
            options = given.over(DataOptions.given(score["data_options"])) if score else given
            key = dataset, score["data_digest"] if score else ""
            evaluations.setdefault(key, Evaluation(dataset, options, [])).models.append(model)
    return list(evaluations.values())


def _scored(wanted: list[Evaluation], aliases: Aliases, kept: dict[str, str], strict: bool) -> Iterator[ScoreRecord]:
    for dataset, options, names in wanted:
        try:
            path, keywords = aliases.private(dataset), cast(DataKeywords, options.changed())
            for name, score in zip(names, evaluate(list(map(aliases.private, names)), path, **keywords), strict=True):
                score["model"], score["data"] = name, score["data"].replace(path, dataset, 1)
                yield {"format": FORMAT, **score, "dataset": dataset, "versions": versions()}
        except Unreachable as error:
            if strict:
                raise
            kept[dataset] = str(error)
            note(f"{dataset} keeps its recorded rows, not scored again: {error}")


def _moves(score: ScoreRecord, old: ScoreRecord) -> list[str]:
    """Return how a score differs from its record by more than rounding."""
    moves = [f"{key} is {score[key]}, recorded {old[key]}" for key in EXACT if score[key] != old[key]]
    for metric in ("top1", "top5"):
        if round(abs(score[metric] - old[metric]) * old["images"] / 100) > TOLERANCE:
            moves.append(f"{metric} is {score[metric]}, recorded {old[metric]}")
    return [f"{score['model']}: {move}" for move in moves]


def _supersedes(score: ScoreRecord, old: ScoreRecord | None) -> bool:
    if old and score["images"] + score["left_out"] < old["images"] + old["left_out"]:
        note(f"{score['model']} keeps its recorded row: that is on {old['data']}, and here is only {score['data']}")
        return False
    if not old or any(score[key] != old[key] for key in EXACT):
        return True
    return any(score[key] != old[key] for key in ("top1", "top5", "preprocessing"))


def _check(scores: list[ScoreRecord], recorded: dict[tuple[str, str], ScoreRecord]) -> None:
    if not scores:
        raise ZooError("nothing was checked, because no data set could be reached")
    problems = []
    for score in scores:
        old = recorded.get((score["dataset"], score["model"]))
        if old and old["data_digest"] != score["data_digest"]:
            problems.append(f"{score['data']} is not the recorded {old['data']}")
        else:
            problems += _moves(score, old) if old else [f"{score['model']} has no recorded row"]
    if problems:
        raise ZooError(f"the records do not hold: {some(dict.fromkeys(problems), 5)}")
    note(f"{len(scores)} recorded rows hold, to within {TOLERANCE} images")


def _measure(records: Records, aliases: Aliases) -> None:
    models = {}
    for run in records.runs():
        build = partial(load_model, run["architecture"], pretrained=False, num_classes=run["classes"], **run["options"])
        models[speed_key(run)] = TimedModel(build, run["preprocessing"]["input_size"])
    for score in records.scores():
        build = partial(load_model, aliases.private(score["model"]))
        models[speed_key(score)] = TimedModel(build, score["preprocessing"]["input_size"])
    for key, speed in measure_speeds(models).items():
        records.put_speed({"format": FORMAT, "subject": key, **speed})
