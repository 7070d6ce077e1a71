import io
import pickle
import tarfile
import unicodedata

import numpy as np
import pytest
import torchvision

from bp_zoo import ZooError
from bp_zoo.data.fingerprints import checked, digest
from bp_zoo.data.labels import imagenet_classes
from bp_zoo.data.partition import partition
from bp_zoo.data.sources import open_source
from bp_zoo.utils.errors import Unreachable
from tests.support import CLASSES, class_folders, encoded, parquet, picture, write

PAIRS = [(label, number) for label in range(3) for number in range(4)]
PNGS = [encoded(picture(*pair)) for pair in PAIRS]
LABELS = [label for label, _ in PAIRS]


def scored(path):
    source = open_source(path)
    return source.read(source.train_split if source.test_split == "hold-out" else source.test_split)


def training_pair(path):
    parts = partition(open_source(path))
    return parts.train, parts.test


def content(path):
    return digest(checked([scored(path)])[0].hashes)


@pytest.fixture
def clean(tmp_path):
    return content(class_folders(tmp_path / "clean"))


def tar(path, members):
    with tarfile.open(write(path, b""), "w") as archive:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return path


@pytest.mark.parametrize("split", ["val", "Valid", "VALIDATION", "test"])
def test_split_names_and_litter(tmp_path, clean, split):
    root = tmp_path / "data" / "unpacked"
    class_folders(root / "Train", first=9)
    folder = class_folders(root / split)
    (folder / "a" / "0_0.png").rename(folder / "a" / "0_0.JPEG")
    (folder / "a" / "0_1.png").rename(folder / "a" / "no suffix")
    (folder / "b" / "1_0.png").rename(write(folder / "b" / "more" / "1_0.PNG", b""))
    (folder / "b" / "loop").symlink_to(folder / "b")
    (folder / "empty").mkdir()
    litter = (
        ".DS_Store a/._0_0.png a/Thumbs.db desktop.ini b/notes.txt c/2_0.png~ .ipynb_checkpoints/x.png c/@eaDir/x.jpg"
    )
    for name in [*litter.split(), "../__MACOSX/a/x.png", "../README"]:
        write(folder / name, b"litter")
    assert content(root) == content(root.parent) == clean


def test_class_names_in_any_script_and_order(tmp_path):
    names = ["10", "2", "train", "test_tube", "猫", unicodedata.normalize("NFD", "été")]
    assert scored(class_folders(tmp_path, names, 1)).classes == ["2", "10", "test_tube", "train", "été", "猫"]


def test_a_class_missing_from_val_leaves_the_others_their_indices(tmp_path):
    class_folders(tmp_path / "train")
    class_folders(tmp_path / "val", ["a", None, "C"], 1, first=9)
    train, val = training_pair(tmp_path)
    assert sorted(val.labels_for(train.classes, "train")) == [0, 2]


@pytest.mark.parametrize(
    "extra, message",
    [("val/stray.jpg", "stray.jpg: no label"), ("valid/a/x.png", "two folders"), ("val/-1/x.png", "no label")],
)
def test_ambiguous_folders_are_refused(tmp_path, extra, message):
    class_folders(tmp_path / "train")
    class_folders(tmp_path / "val")
    write(tmp_path / extra, PNGS[0])
    with pytest.raises(ZooError, match=message):
        scored(tmp_path)


def test_hold_out_is_stratified_and_independent_of_names_and_keeps_copies_together(tmp_path):
    first, second = (class_folders(tmp_path / name, count=10) for name in "12")
    for file in list(second.glob("*/*")):
        write(file.with_name(f"copy of {file.name}"), file.read_bytes())
    (train, held), (train2, held2) = (training_pair(root) for root in (first, second))
    assert np.bincount(held.labels).tolist() == [2, 2, 2] and len(train) == 24
    assert set(held.hashes) == set(held2.hashes) and not set(held2.hashes) & set(train2.hashes)


def flat(root, rows):
    for (label, number), png in zip(PAIRS, PNGS, strict=True):
        write(root / "images" / f"{label}_{number}.png", png)
    lines = [
        rows[1].format(file=f"{label}_{n}", label=CLASSES[label], upper=CLASSES[label].upper()) for label, n in PAIRS
    ]
    return write(root / "labels.CSV", rows[0] + "\n".join(lines))


@pytest.mark.parametrize(
    "rows",
    [
        ("file,label\n", "{file}.png,{label}"),
        ("", "{file}.png,{label}"),
        ("\ufeffLabel ; File\r\n", " {label} ; images\\{file}.PNG\r"),
        ("My photos, May\n\nid\tClass\tnote\n", "{file}\t{label}\tok\n\t\t"),
        ("sep=;\npath;species;;\n", '"C:\\old\\{file}.png";"{label}";;'),
    ],
)
def test_label_tables_as_spreadsheets_save_them(tmp_path, clean, rows):
    table = flat(tmp_path / "flat", rows)
    assert content(table) == content(table.parent) == clean


@pytest.mark.parametrize(
    "edit, message",
    [
        (("0_1.png,a", "0_1.png,"), "line 3: images/0_1.png has no label"),
        (("0_0.png", "gone.png"), "line 2: 'gone.png' is not among"),
        (("0_1.png,a\n", ""), "no row for .*0_1.png"),
        (("0_1.png,a", "0_1.png,a\n0_1.png,b"), "line 4: .* another label"),
        (("0_1.png,a", "0_1.png,-1"), r"0_1.png has no label \(-1\)"),
        (("file,label\n0_0.png,a", "file,x,y\n0_0.png,a,b"), "columns x, y; choose one with --label"),
    ],
)
def test_faulty_table_names_the_cause(tmp_path, edit, message):
    table = flat(tmp_path, ("file,label\n", "{file}.png,{label}"))
    table.write_text(table.read_text().replace(*edit))
    with pytest.raises(ZooError, match=message):
        scored(tmp_path)


def test_table_beside_folders_must_agree_with_them(tmp_path, clean):
    root = class_folders(tmp_path / "data")
    table = write(root / "labels.csv", "".join(f"{label}_{n}.png,{CLASSES[label]}\n" for label, n in PAIRS))
    assert content(root) == clean
    (root / "a").rename(root / "part 1")
    assert content(table) == clean
    with pytest.raises(ZooError, match="folders disagree"):
        scored(root)


def test_table_with_a_split_column(tmp_path):
    table = flat(tmp_path, ("file,label,Split\n", "{file}.png,{label},train"))
    table.write_text(table.read_text().replace("_3.png,a,train", "_3.png,a,Test"))
    assert [len(part) for part in training_pair(tmp_path)] == [11, 1]


def test_kaggles_imagenet(tmp_path):
    base = tmp_path / "ILSVRC" / "Data" / "CLS-LOC"
    for name in ("train/n01440764/n01440764_1", "val/ILSVRC2012_val_00000001", "test/ILSVRC2012_test_00000001"):
        write(base / f"{name}.JPEG", PNGS[0])
    table = write(
        tmp_path / "LOC_val_solution.csv", "ImageId,PredictionString\nILSVRC2012_val_00000001,n01751748 1 2 3 4 \n"
    )
    for path in (tmp_path, table):
        assert scored(path).labels_for(list(imagenet_classes()), "the model").tolist() == [65]


def test_parquet_in_another_order_and_encoding_with_coarse_labels_too(tmp_path, clean):
    images = [encoded(picture(*pair), compress_level=0) for pair in PAIRS][::-1]
    columns = {"coarse_label": ([0] * 12, ["all"]), "fine_label": (LABELS[::-1], list(CLASSES))}
    file = parquet(tmp_path / "set" / "cifar100" / "test-00000-of-00001.parquet", images, **columns)
    write(tmp_path / "set" / "preview.png", PNGS[0])
    assert content(file) == content(tmp_path / "set") == clean


def test_parquet_that_changes_is_read_again(tmp_path):
    for count in (12, 5):
        assert (
            len(scored(parquet(tmp_path / "x.parquet", PNGS[:count], label=(LABELS[:count], list(CLASSES))))) == count
        )


@pytest.mark.parametrize(
    "name, labels, message",
    [
        ("test.parquet", [-1], "withheld"),
        ("test-00000-of-00002.parquet", [0], "1 of the 2 shards"),
        ("x.parquet", [7], "7"),
    ],
)
def test_faulty_parquet(tmp_path, name, labels, message):
    parquet(tmp_path / name, PNGS[:1], label=(labels, list(CLASSES)))
    with pytest.raises(ZooError, match=message):
        scored(tmp_path)


@pytest.mark.parametrize("name", ["x.parquet", "x.tar"])
def test_damaged_shard_is_named(tmp_path, name):
    with pytest.raises(ZooError, match=f"cannot read .*{name}"):
        scored(write(tmp_path / name, b"damaged"))


def test_tar_that_was_cut_short_is_refused(tmp_path):
    file = tar(tmp_path / "x.tar", {"1.png": PNGS[0], "1.cls": b"0", "2.png": PNGS[1], "2.cls": b"1"})
    with tarfile.open(file) as archive:
        file.write_bytes(file.read_bytes()[: archive.getmember("2.png").offset + 100])
    with pytest.raises(ZooError, match=r"cannot read .*x\.tar"):
        scored(file)


def test_torchvisions_cifar_goes_through_its_checksums(tmp_path, monkeypatch):
    folder, pixels = tmp_path / "cifar-10-batches-py", np.asarray(picture(1, 0, (32, 32)))
    write(folder / "batches.meta", pickle.dumps({"label_names": list(CLASSES)}))
    write(folder / "test_batch", pickle.dumps({"data": pixels.transpose(2, 0, 1).reshape(1, -1), "labels": [1]}))
    with pytest.raises(ZooError, match="incomplete or altered"):
        scored(tmp_path)
    monkeypatch.setattr(torchvision.datasets.cifar, "check_integrity", lambda *_: True)
    images = scored(tmp_path)
    assert images.classes[images.labels[0]] == "b" and np.array_equal(images.image(0), pixels)


def test_hub_imagenet_downloads_one_split_and_is_named_as_a_subset(hub, tmp_path):
    names = list(imagenet_classes().values())
    names[517] = "crane2"
    shard = parquet(tmp_path / "x", PNGS[:2], label=([134, 517], names)).read_bytes()  # the two cranes
    files = {"data/validation-00000-of-00001.parquet": shard, "data/train-00000-of-00001.parquet": b"150 GB"}
    hub.add("ILSVRC/imagenet-1k", files)
    images = scored("imagenet")
    assert images.name == "imagenet val (2 of 50,000 images)"
    assert [images.classes[label] for label in images.labels] == ["n02012849", "n03126707"]
    assert not any("train" in request for request in hub.requests)
    hub.faults[""] = None
    assert len(scored("imagenet")) == 2


def test_hub_webdataset_and_class_folders(hub, tmp_path, clean):
    shard = tar(tmp_path / "x.tar", {"k.jpg": PNGS[0], "k.cls": b"65\n", "k.json": b"{}"}).read_bytes()
    hub.add("timm/imagenet-1k-wds", {"imagenet1k-validation-0000.tar": shard})
    images = scored("timm/imagenet-1k-wds")
    assert images.classes[images.labels[0]] == "n01751748" and images.is_imagenet
    hub.add("me/folders", {f"test/{CLASSES[label]}/{n}.png": png for (label, n), png in zip(PAIRS, PNGS, strict=True)})
    assert content("me/folders") == clean


def test_local_copy_comes_before_the_hub(hub, tmp_path, monkeypatch):
    monkeypatch.setenv("BP_ZOO_DATA", str(tmp_path))
    class_folders(tmp_path / "cifar10" / "test")
    assert scored("cifar10").name == "cifar10 test (12 of 10,000 images)" and not hub.requests


def test_missing_gated_and_unreachable_say_what_to_do(hub):
    hub.add("me/gated", {"test.parquet": b""}, gated=True)
    hub.faults["me/down"] = None
    cases = {"me/gated": "accept its terms", "me/absent": "not on the Hub", "me/down": "retry", "cifar": "give a path"}
    for name, advice in cases.items():
        with pytest.raises(Unreachable, match=advice):
            scored(name)
