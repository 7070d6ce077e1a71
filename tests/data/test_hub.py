import pytest

import bp_zoo
from bp_zoo import ZooError
from tests.data.layouts import Item
from tests.support import CLASSES, parquet

CARD = """---
configs:
- config_name: full
  data_files:
  - {split: train, path: a/first-*}
  - {split: extra, path: a/second-*}
  - {split: test, path: a/third-*}
- config_name: small
  data_files:
  - {split: train, path: b/**/*.parquet}
---
"""


def shard(tmp_path, first, count, **columns):
    images = [Item(n, "", "").png for n in range(first, first + count)]
    columns = columns or {"label": ([n % 3 for n in range(count)], CLASSES)}
    return parquet(tmp_path / "shard", images, **columns).read_bytes()


def test_metadata_gives_the_labels_and_a_long_listing_is_read_whole(hub):
    hub.page = 7
    files = {
        f"{split}/{n}.png": Item(n + 20 * (split == "test"), "", "").png
        for split in ("train", "test")
        for n in range(9)
    }
    for split in ("train", "test"):
        files[f"{split}/metadata.csv"] = (
            "file_name,label\n" + "".join(f"{n}.png,{'xyz'[n % 3]}\n" for n in range(9))
        ).encode()
    hub.add("me/metadata", files | {".gitattributes": b""})
    table = bp_zoo.inspect("me/metadata").table
    assert table.values.tolist() == [[f"{s}/{n}.png", "xyz"[n % 3], s, ""] for s in ("test", "train") for n in range(9)]


@pytest.mark.parametrize(
    "names, card",
    [
        (["full/train-00000-of-00001", "full/extra-00000-of-00001", "full/test-00000-of-00001", "small/train"], ""),
        (["full/train/0000", "full/extra/0000", "full/test/0000", "small/train/0000"], ""),
        (["a/first-0", "a/second-0", "a/third-0", "b/0"], CARD),
    ],
)
def test_a_config_and_any_split_can_be_chosen(hub, tmp_path, recipe, names, card):
    sizes = zip(names, (0, 20, 40, 60), (9, 12, 6, 15), strict=True)
    files = {f"{name}.parquet": shard(tmp_path, first, count) for name, first, count in sizes}
    hub.add("me/configs", files | {"README.md": card.encode()})
    with pytest.raises(ZooError, match=r"several configs \(full, small\); choose one with --config"):
        bp_zoo.inspect("me/configs")
    with pytest.raises(ZooError, match="no config 'tiny'"):
        bp_zoo.inspect("me/configs", config="tiny")
    assert len(bp_zoo.inspect("me/configs", config="small").table) == 15
    record = bp_zoo.train(
        "cifar_resnet20", "me/configs", tmp_path / "run", recipe=recipe, config="full", train_split="extra"
    )
    assert (record["data"]["train"], record["images"]) == ("me/configs extra (12 images)", 6)
    assert bp_zoo.evaluate(tmp_path / "run", "me/configs", split="train")[0]["images"] == 9


def test_the_columns_of_shards_give_labels_and_groups_and_withheld_labels_are_passed_over(hub, tmp_path):
    columns = {"label": ([n % 3 for n in range(30)], CLASSES), "coarse": ([n // 15 for n in range(30)], ["x", "y"])}
    test = shard(tmp_path, 50, 2, label=([-1, -1], CLASSES), coarse=([-1, -1], ["x", "y"]), clip=([0, 0], None))
    train = shard(tmp_path, 0, 30, **columns, clip=([n // 3 for n in range(30)], None))
    hub.add("me/columns", {"data/train.parquet": train, "data/test.parquet": test})
    result = bp_zoo.inspect("me/columns", label="coarse", group="clip", csv=tmp_path / "table.csv")
    assert set(result.table.label) == {"x", "y"} and set(result.table.groupby("group").split.nunique()) == {1}
    assert "labels are withheld: test" in result.text and (result.table.split == "val").sum() == 6
    assert bp_zoo.inspect(tmp_path / "table.csv").table.equals(result.table)
