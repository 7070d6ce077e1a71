"""What a training run is, and what it found."""

from typing import NotRequired, TypedDict

from bp_zoo.schema.model import Options
from bp_zoo.schema.score import Accuracy, Cost, PreprocessingConfig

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


class RunData(TypedDict):
    train: str  # the images, in words
    test: str
    left_out: int
    train_digest: str
    test_digest: str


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
    finished_with: NotRequired[Environment]  # if it was resumed in another one


class AsTrained(TypedDict):
    top1: float
    top5: float
    sha256: str


class RunRecord(RunDescription, RunResult):
    """A finished run: what `train` returns, and what leaderboards and the weight index hold."""

    as_trained: NotRequired[AsTrained]  # of shipped weights, whose other figures are those of the fp16 file
    weights: NotRequired[str]  # their name in the index; not stored
