"""What is measured of one model."""

from typing import Literal, TypedDict

from bp_zoo.schema.model import Options

Metric = Literal["top1", "top5", "balanced_accuracy", "macro_f1", "auc"]
METRICS: dict[Metric, str] = {
    "top1": "top-1",
    "top5": "top-5",
    "balanced_accuracy": "balanced accuracy",
    "macro_f1": "macro F1",
    "auc": "AUC",
}


class PreprocessingConfig(TypedDict):
    """The fields of timm's `pretrained_cfg` that turn an image into a model's input."""

    input_size: list[int]  # channels, height, width
    interpolation: str
    crop_pct: float
    crop_mode: str
    mean: list[float]
    std: list[float]


class Accuracy(TypedDict):
    images: int
    top1: float  # percent
    top5: float
    data_digest: str
    hits: str  # base64 of a bit for each image, in hash order, that is set if its top-1 is correct


class ClassScores(TypedDict):
    """Scores in percent that weigh every class alike."""

    balanced_accuracy: float
    macro_f1: float
    auc: float | None  # for two classes


class Cost(TypedDict):
    params: int
    macs: int


class ModelFacts(Cost):
    """What a score records of the model."""

    architecture: str
    options: Options
    untrained_attention: bool
    precision: str  # of the scoring
    preprocessing: PreprocessingConfig
    sha256: str | None  # of the weights' file


class Score(Accuracy, ModelFacts):
    """What `evaluate` returns for a model."""

    model: str
    data: str  # the scored images, in words
    left_out: int
    data_options: Options


class ScoreRecord(Score):
    """A score on a leaderboard."""

    format: int
    dataset: str  # as the user typed it
    versions: dict[str, str]


class Speed(TypedDict):
    images_per_second: float
    latency_ms: float
    peak_mb: float
    speed_hardware: str


class SpeedRecord(Speed):
    """A speed on a leaderboard. It holds for every network with that `subject`, whatever its weights."""

    format: int
    subject: str
