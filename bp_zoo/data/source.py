"""A data set that has been read: its splits, and which of them are for training and for scoring."""

from dataclasses import dataclass, field, replace
from functools import cached_property

from bp_zoo.data.fingerprints import digest
from bp_zoo.data.image_set import ImageSet, Reading, Withheld
from bp_zoo.data.known import IMAGENET_NAMES, KNOWN, OFFICIAL_NAMES
from bp_zoo.data.labels import imagenet_classes
from bp_zoo.data.split_names import HOLD_OUT, WHOLE, canonical_split
from bp_zoo.schema.data_options import DataOptions
from bp_zoo.utils.errors import ZooError


@dataclass(frozen=True)
class Source:
    name: str
    reading: Reading
    options: DataOptions
    _loaded: dict[str, ImageSet] = field(default_factory=dict)

    @property
    def splits(self) -> list[str]:
        return list(self.reading.splits)

    def read(self, split: str) -> ImageSet:
        """Return one split, named with its size. `all` is every labelled image."""
        split = canonical_split(split)
        if split not in self._loaded:
            self._loaded[split] = self.named(self._load(split), split)
        return self._loaded[split]

    def _load(self, split: str) -> ImageSet:
        if split in self.splits:
            images = self.reading.splits[split]()
        elif split == WHOLE:
            images = ImageSet.joined([self.read(each) for each in self.splits if self.has_labels(each)])
        else:
            raise ZooError(f"{self.name} has no {split} split; it has {', '.join(self.splits)}")
        if not len(images):
            raise ZooError(f"the {split} split of {self.name} is empty")
        if images.numbered and self.name in IMAGENET_NAMES:
            classes = list(imagenet_classes())
            names = [classes[label] for label in images.labels_for(classes, "ImageNet")]
            images = ImageSet.of(images.blobs, images.files, names, images.groups, classes)
        decoding = replace(images.decoding, format1=self.options.format1)
        return replace(images, decoding=decoding, by_position=self.options.by_position)

    def named(self, images: ImageSet, split: str, remark: str = "") -> ImageSet:
        full = KNOWN[self.name].sizes.get(split, 0) if self.name in KNOWN else 0
        size = f"{len(images):,} of {full:,}" if len(images) < full else f"{len(images):,}"
        return replace(images, name=f"{self.name}{'' if split == WHOLE else ' ' + split} ({size} images{remark})")

    def has_labels(self, split: str) -> bool:
        if split not in self.splits:
            return False
        try:
            self.read(split)
        except Withheld:
            return False
        return True

    @property
    def train_split(self) -> str:
        return canonical_split(
            self.options.train_split or (WHOLE if WHOLE in self.splits or self.options.fold else "train")
        )

    @property
    def can_train(self) -> bool:
        return self.train_split in (*self.splits, WHOLE)

    @cached_property
    def test_split(self) -> str:
        """The split that is scored: the user's, else val, else test, else a hold-out."""
        if self.options.fold:
            return HOLD_OUT
        if self.options.split:
            return canonical_split(self.options.split)
        others = [split for split in ("val", "test") if self.train_split not in (split, WHOLE)]
        if self.can_train:
            return next(filter(self.has_labels, others), HOLD_OUT)
        return next(filter(self.has_labels, others), self.splits[0])

    def is_official(self, scored: ImageSet) -> bool:
        """Return whether these checked images are the split of CIFAR or ImageNet that published scores are on."""
        if self.test_split not in ("val", "test"):
            return False
        whole_imagenet = len(scored) == KNOWN["imagenet"].sizes["val"] and scored.classes == list(imagenet_classes())
        known_digest = digest(scored.hashes) in (known.test_digest for known in KNOWN.values())
        return self.name in OFFICIAL_NAMES or whole_imagenet or known_digest
