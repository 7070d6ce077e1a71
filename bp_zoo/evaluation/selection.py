"""Which images `evaluate` scores, and how each model's deep images are scaled."""

import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from bp_zoo.data.copies import identities, is_among, near_copies
from bp_zoo.data.fingerprints import Hashes, checked, measure_scales
from bp_zoo.data.image_set import ImageSet
from bp_zoo.data.images import Decoding
from bp_zoo.data.partition import Leak, hold_out
from bp_zoo.data.source import Source
from bp_zoo.data.sources import open_source
from bp_zoo.data.split_names import HOLD_OUT, WHOLE
from bp_zoo.evaluation.history import History, last_name
from bp_zoo.models.names import stored_config
from bp_zoo.schema.data_options import NEAR_COPIES, NO_GROUPS, DataOptions
from bp_zoo.schema.model import ModelSpec
from bp_zoo.utils.console import note
from bp_zoo.utils.errors import Unreachable, ZooError


def open_for(models: Sequence[ModelSpec], data: str | Path, given: DataOptions) -> Source:
    """Open the data with the options that one of the models was trained with, if they fit it."""
    configs = {model.name: config for model in models if "training_data" in (config := stored_config(model))}
    for name, config in configs.items():
        stored = config["training_data"]
        remembered = DataOptions.given(stored["options"] | {"pixel_range": None})
        is_same_data = last_name(data) == stored["name"]
        if not is_same_data:
            remembered = remembered.model_copy(update={"split": None, "train_split": None, "fold": None})
        if (options := given.over(remembered)) != given:
            with suppress(Unreachable if is_same_data else ZooError):
                source = open_source(data, options)
                _pool(source).labels_for(config["label_names"], name)
                note(f"reading {data} as in training: {shlex.join(options.as_words())}")
                return source
    source = open_source(data, given)
    for name, config in configs.items():  # before the slow check of every image
        _pool(source).labels_for(config["label_names"], name)
    return source


def _pool(source: Source) -> ImageSet:
    """Return the images from which the scored ones are chosen."""
    return source.read(source.train_split if source.test_split == HOLD_OUT else source.test_split)


@dataclass(frozen=True)
class Selection:
    """The images to score. `context` has all that were checked to choose them, and is empty if none were."""

    images: ImageSet
    context: list[ImageSet]
    left_out: int = 0

    def decoding(self, history: History, pixel_range: Sequence[float] | None) -> Decoding:
        if not self.images.decoding.scales:
            return self.images.decoding
        if history.format1_depth and not pixel_range:
            return replace(self.images.decoding, scales={}, format1=True)
        fingerprints = np.concatenate([images.fingerprints for images in self.context])
        return replace(self.images.decoding, scales=measure_scales(fingerprints, pixel_range, history.scales))


def select(source: Source, histories: Sequence[History], *, check: bool = False) -> Selection:
    """Return the scored split, less all that any of the models was trained on.

    Images are checked only if that needs it.
    """
    trained = np.unique(np.concatenate([history.trained for history in histories]))
    asks_for_held = source.test_split == HOLD_OUT and (source.options.split or source.options.fold)
    if not (check or len(trained) or asks_for_held):
        return Selection(_pool(source), [])
    context = _checked(source)
    pool, split = context[0], source.test_split
    scored_before = np.concatenate([history.scored for history in histories])
    if asks_for_held:
        held = is_among(pool, scored_before) & (not source.options.fold)
        pool = source.named(pool.where(held if held.any() else hold_out(source, pool)), split)
    if source.options.group != NO_GROUPS:
        trained = np.union1d(trained, _altered_copies(pool.where(~is_among(pool, scored_before)), histories))
    leak = Leak.of(source, pool, [each.where(is_among(each, trained)) for each in context], trained)
    if not leak.mask.any():
        return Selection(pool, context)
    if source.is_official(pool) or (source.options.split and split in (WHOLE, source.train_split)):
        why = "the official split stays whole" if source.is_official(pool) else f"--split {split} asks for them"
        note(f"the score includes {leak}: {why}")
        return Selection(pool, context)
    images = leak.removed_from(pool)
    if split == HOLD_OUT and np.isin(identities(images), scored_before).all():
        images = source.named(images, split)
    else:
        images = source.named(images, source.train_split if split == HOLD_OUT else split, f", without {leak}")
    note(f"left out of the score: {leak}")
    return Selection(images, context, int(leak.mask.sum()))


def _altered_copies(images: ImageSet, histories: Sequence[History]) -> Hashes:
    """Return the identities of those images that are training images, resized or re-encoded."""
    pairs = near_copies(images.fingerprints, np.concatenate([history.sketches for history in histories]))
    return identities(images.take(pairs[:, 0]))


def _checked(source: Source) -> list[ImageSet]:
    """Return the pool; and the training split too where it bears on groups or on the scale."""
    pool, pixel_range = _pool(source), source.options.pixel_range
    found = checked([pool], pixel_range)
    bears = found[0].decoding.scales or any(pool.groups) or source.options.group == NEAR_COPIES
    if bears and source.can_train and source.test_split not in (HOLD_OUT, WHOLE, source.train_split):
        return checked([pool, source.read(source.train_split)], pixel_range)
    return found
