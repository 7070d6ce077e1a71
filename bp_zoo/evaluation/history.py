"""What a model was trained on, which is stored with it so that no later score includes those images."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from bp_zoo.data.cache import cache_file
from bp_zoo.data.copies import identities, near_copies
from bp_zoo.data.depth import Scale, Scales
from bp_zoo.data.fingerprints import FINGERPRINT, Hashes, checked, digest
from bp_zoo.data.image_set import ImageSet
from bp_zoo.data.known import OFFICIAL_NAMES
from bp_zoo.data.partition import NO_HASHES, hold_out, partition
from bp_zoo.data.source import Source
from bp_zoo.data.sources import open_source
from bp_zoo.data.split_names import WHOLE
from bp_zoo.models.names import full_name, stored_config
from bp_zoo.schema.data_options import DataOptions
from bp_zoo.schema.formats import read_record
from bp_zoo.schema.index import read_index
from bp_zoo.schema.model import ModelConfig, ModelSpec, TrainingData
from bp_zoo.schema.run import RunDescription
from bp_zoo.utils.errors import ZooError
from bp_zoo.utils.files import replacing

HASHES = "trained_on.safetensors"  # beside the weights
MAX_LOOKALIKES = (
    0.1  # if more of a run's scored images look like training images, distinct ones look alike in this data
)


def last_name(data: str | Path) -> str:
    return Path(data).expanduser().resolve().name


@dataclass(frozen=True)
class History:
    """Hashes identify images whatever their names and labels. `is_lost` says that there should be some.

    `sketches` are the training images' fingerprints, by which they are known after resizing or re-encoding.
    """

    trained: Hashes = field(default_factory=NO_HASHES.copy)
    scored: Hashes = field(default_factory=NO_HASHES.copy)
    sketches: NDArray[Any] = field(default_factory=lambda: np.empty(0, FINGERPRINT))
    scales: Scales = field(default_factory=dict)
    format1_depth: bool = False  # trained on deep images that were scaled one by one
    is_lost: bool = False

    @classmethod
    def of(cls, source: Source, train: ImageSet, test: ImageSet) -> Self:
        """Build it from a run's checked images. Official sets get no sketches: they are large, and are scored whole."""
        if format1 := train.decoding.format1:
            train, test = checked([replace(s, decoding=replace(s.decoding, format1=False)) for s in (train, test)])
        lookalikes = len(np.unique(near_copies(test.fingerprints, train.fingerprints)[:, 0]))
        tells_apart = lookalikes <= MAX_LOOKALIKES * len(test) and source.name not in OFFICIAL_NAMES
        sketches, scales = train.fingerprints[: len(train) if tells_apart else 0], train.decoding.scales
        return cls(identities(train), identities(test), sketches, scales, format1 and bool(scales))

    def after(self, earlier: "History") -> Self:
        """Return this history with that of the weights which the run started from."""
        sketches = np.concatenate([self.sketches, earlier.sketches])
        return replace(self, trained=np.union1d(self.trained, earlier.trained), sketches=sketches)

    def save(self, folder: Path, source: Source) -> TrainingData:
        """Write the hashes, and return what belongs in config.json."""
        with replacing(folder / HASHES) as scratch:
            scratch.write_bytes(
                save(
                    {
                        "trained": self.trained,
                        "scored": self.scored,
                        "sketches": np.frombuffer(self.sketches.tobytes(), np.uint8),
                    }
                )
            )
        options = {} if source.options.format1 else source.options.changed()
        scales = {kind: list(scale) for kind, scale in self.scales.items()}
        stored = TrainingData(name=last_name(source.name), options=options, digest=digest(self.trained), scales=scales)
        if self.format1_depth:
            stored["format1_depth"] = True
        return stored


def kept_hashes(training_data: TrainingData) -> Path:
    """Return the local file for a published model's hashes, which would reveal its training images if uploaded."""
    return cache_file("trained_on", training_data["digest"])


def history_of(model: ModelSpec, source: Source | None = None) -> History:
    """Return a model's history.

    If its hashes are not at hand, `source` may be its data, unchanged, and give them again.
    """
    config = stored_config(model)
    if "training_data" in config:
        return _stored(config["training_data"], model.folder, source)
    if "held_out_of" in config:
        return _format1(model, config, source)
    return History()


def _stored(stored: TrainingData, folder: Path | None, source: Source | None) -> History:
    scales = {kind: Scale(*values) for kind, values in stored["scales"].items()}
    history = History(scales=scales, format1_depth=stored.get("format1_depth", False))
    for file in ([folder / HASHES] if folder else []) + [kept_hashes(stored)]:
        with suppress(FileNotFoundError, SafetensorError):
            hashes = load_file(file)
            if digest(hashes["trained"]) == stored["digest"]:
                sketches = np.frombuffer(hashes["sketches"].tobytes(), FINGERPRINT)
                return replace(history, trained=hashes["trained"], scored=hashes["scored"], sketches=sketches)
    if not source or source.name in OFFICIAL_NAMES or stored["name"] in OFFICIAL_NAMES:
        return history
    if source.can_train:
        with suppress(ZooError):
            parts = partition(source)
            if digest(trained := identities(parts.train)) == stored["digest"]:
                return replace(history, trained=trained, scored=identities(parts.test))
    return replace(history, is_lost=True)


def _run_of(model: ModelSpec) -> RunDescription | None:
    """Return the run that made a model, if that is in its run's folder or in the weight index."""
    if model.folder and (description := model.folder.parent / "run.json").exists():
        return read_record(description, RunDescription)
    entry = read_index().get(full_name(model))
    return entry["run"] if entry else None


def _format1(model: ModelSpec, config: ModelConfig, source: Source | None) -> History:
    """Return a format 1 model's history. It stores digests and no hashes, so its images must be found again."""
    run = _run_of(model)
    if (run and run["dataset"] in OFFICIAL_NAMES) or (source and source.name in OFFICIAL_NAMES):
        return History()
    candidates = [source.name] if source else []
    if run and "dataset" in run["local"]:
        candidates.append(run["dataset"])
    for data in dict.fromkeys(candidates):
        with suppress(ZooError):
            if history := _found_again(data, config, run):
                return history
    shares_a_folder = source and run and config["held_out_of"] and last_name(source.name) == last_name(run["dataset"])
    if source and shares_a_folder and source.options.split != WHOLE:
        raise ZooError(
            f"{source.name} has changed since {model} was trained on it, and that run stores no list of its images; "
            "restore the folder or train again, or pass --split all to score training images too"
        )
    return History(is_lost=True)


def _count_in(description: str) -> int:
    """Return the number in a description such as `photos hold-out (1,200 images)`."""
    return int(description.rpartition("(")[2].split()[0].replace(",", ""))


def _found_again(data: str, config: ModelConfig, run: RunDescription | None) -> History | None:
    """Return the history, if the data holds the run's images, even beside newer files or with recased classes."""
    source = open_source(data, DataOptions(format1=True))
    images = source.read(WHOLE if config["held_out_of"] else source.train_split)
    spelling = {label.casefold(): label for label in config["label_names"]}
    if not spelling.keys() <= {label.casefold() for label in images.classes}:
        return None
    classes = [
        each if each in config["label_names"] else spelling.get(each.casefold(), each) for each in images.classes
    ]
    [images] = checked([replace(images, classes=classes)])
    wanted = config["held_out_of"] or (run and run["train_digest"])
    if digest(images.hashes) != wanted and run:
        count = _count_in(run["data"]["train"])
        if config["held_out_of"]:
            count += _count_in(run["data"]["test"])
        times = [Path(blob.file).stat().st_mtime_ns for blob in images.blobs]
        images = images.take(np.argsort(times, kind="stable")[:count])
    if digest(images.hashes) != wanted:
        return None
    held = hold_out(source, images) if config["held_out_of"] else np.zeros(len(images), bool)
    return History.of(source, images.where(~held), images.where(held))
