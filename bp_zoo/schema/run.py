"""What a training run is, and what it found."""

from typing import NotRequired, TypedDict

from bp_zoo.schema.model import Options
from bp_zoo.schema.score import Accuracy, ClassScores, Cost, PreprocessingConfig

LIVE = 0.01  # a block whose variation is no more than this counts as constant
References = dict[str, dict[str, float | None]]  # of `commonest_class` and `linear_probe`: each metric's value
RecipeValue = bool | int | float | str | list[float] | list[int] | None
RecipeValues = dict[str, RecipeValue]  # a `Recipe` as it is stored; keys that were added later are missing


class RunSpec(TypedDict):
    """Everything that changes a run's result. Two runs with equal specs are the same run."""

    architecture: str
    backbone: str
    block: str
    options: Options  # those that differ from their defaults
    start: str | None  # the digest of the pretrained weights
    seed: int
    recipe: RecipeValues
    train_digest: str
    test_digest: str
    train_precision: str
    micro_batches: int  # in a batch: processes times accumulation. BN takes its statistics over one.


class BaseWeights(TypedDict):
    """The pretrained weights that a run starts from."""

    repo: str | None
    license: str | None
    digest: str


class Fold(TypedDict):
    """A run's place in a cross-validation."""

    number: int  # from 1
    of: int
    whole: str  # all the images, in words
    digest: str  # of all the images


class RunData(TypedDict):
    train: str  # the images, in words
    test: str
    left_out: int
    train_digest: str
    test_digest: str
    fold: NotRequired[Fold]


class Setup(TypedDict):
    hardware: str
    precision: str
    processes: int
    accumulate: int
    threads: int


class Environment(TypedDict):
    setup: Setup
    versions: dict[str, str]


class RunDescription(RunSpec, Environment):
    """run.json, which is written before the first step."""

    format: int
    model: str  # these three as the user typed them
    dataset: str
    recipe_name: str
    local: list[str]  # which of those three are paths on the user's machine
    base: BaseWeights | None
    data: RunData
    data_options: Options


class EpochMetrics(TypedDict):
    """A row of metrics.csv."""

    epoch: int
    lr: float
    train_loss: float
    train_top1: float
    test_loss: float
    test_top1: float
    test_top5: float
    test_images: int
    seconds: float


class GateReport(TypedDict):
    """How much a trained model's attention depends on the image."""

    variation: dict[str, float]  # by block; see `bp_zoo.evaluation.liveness`
    held_top1: float | None  # with every block held at its mean; None where a block cannot be held


class RunResult(Accuracy, Cost):
    """result.json, which marks a run as finished."""

    format: int
    sha256: str
    metrics: list[EpochMetrics]
    classes: int
    preprocessing: PreprocessingConfig
    gates: NotRequired[GateReport]  # of a model with blocks; format 1 lacks it
    by_class: NotRequired[ClassScores]  # older runs lack these two
    references: NotRequired[References]
    finished_with: NotRequired[Environment]  # if it was resumed in another one


class AsTrained(TypedDict):
    top1: float
    top5: float
    sha256: str


class RunRecord(RunDescription, RunResult):
    """A finished run: what `train` returns, and what leaderboards and the weight index hold."""

    as_trained: NotRequired[AsTrained]  # of shipped weights, whose other figures are those of the fp16 file
    look: NotRequired[int]  # of its comparison, if seeds were added there after a verdict
    weights: NotRequired[str]  # their name in the index; not stored


class ComparisonPlan(TypedDict):
    """comparison.json. Format 1 has the first two fields only."""

    format: int
    runs: list[str]  # the folders of all that were ever planned
    look: int  # 1, and one more for each time that seeds were added after a verdict
    folds: int | None
    more_plain: bool  # whether the plain network gets more seeds than a block
    resolutions: dict[str, int]  # the seeds that were planned for each margin
