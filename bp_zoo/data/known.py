"""The public data sets that go by a name, and whose official splits are always scored whole."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Known:
    """A public data set: its Hub id, its name in print, and the size of each split."""

    repo: str
    title: str
    sizes: dict[str, int]
    test_digest: str = ""  # by which a copy under another name is recognised


KNOWN = {
    "cifar10": Known("uoft-cs/cifar10", "CIFAR-10", {"train": 50_000, "test": 10_000}, "0b8b158525b0a02e"),
    "cifar100": Known("uoft-cs/cifar100", "CIFAR-100", {"train": 50_000, "test": 10_000}, "063a9f199c7ca496"),
    "imagenet": Known("ILSVRC/imagenet-1k", "ImageNet-1k", {"train": 1_281_167, "val": 50_000}),
}
IMAGENET_NAMES = ("imagenet", KNOWN["imagenet"].repo, "timm/imagenet-1k-wds")
OFFICIAL_NAMES = {*KNOWN, *(known.repo for known in KNOWN.values()), *IMAGENET_NAMES}
