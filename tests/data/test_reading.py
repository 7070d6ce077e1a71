"""Every layout has one reading, or a refusal that names the cause and the option that settles it."""

import cProfile
import os
import pstats
import random
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bp_zoo
from bp_zoo import ZooError
from bp_zoo.data.images import Blob
from bp_zoo.data.reading import read_tree
from bp_zoo.data.sources import open_source
from bp_zoo.data.tree import Tree
from bp_zoo.schema.data_options import DataOptions
from tests.data.layouts import LAYOUTS, Item, put
from tests.support import class_folders, write

NAMES = ["cat", "Dog", "bear, polar", "été", "猫", "7", "10", "test_tube", "None", "a.b"]


@st.composite
def data_sets(draw):
    classes = draw(st.lists(st.sampled_from(NAMES), min_size=2, max_size=4, unique=True))
    splits = draw(st.sampled_from([("train", "val"), ("",)]))
    rows = [(label, split) for label in classes for split in splits for _ in range(draw(st.integers(4, 6)))]
    shuffler = random.Random(draw(st.integers(0, 99)))
    shuffler.shuffle(rows)
    return [Item(number, *row) for number, row in zip(shuffler.sample(range(len(rows)), len(rows)), rows, strict=True)]


def by_content(root, data):
    table = bp_zoo.inspect(data).table
    return {(root / file).read_bytes(): (label, split) for file, label, split, _ in table.values}


@pytest.mark.parametrize("layout", LAYOUTS[1:])
@settings(max_examples=5)
@given(data_sets())
def test_one_data_set_in_many_layouts_gives_one_table(layout, items):
    with tempfile.TemporaryDirectory() as scratch:
        clean, root = Path(scratch, "clean"), Path(scratch, "other")
        LAYOUTS[0](clean, items)
        table = layout(root, items)
        found = by_content(root / "images" if table else root, table or root)
        assert found == by_content(clean, clean)
    assert [found[item.png][0] for item in items] == [item.label for item in items] and len(found) == len(items)
    assert all(item.split in ("", found[item.png][1]) for item in items)


def files(root, *paths, **tables):
    """An image at each path; and tables, with an underscore for the dot in their names."""
    for number, path in enumerate(paths):
        write(root / path, Item(number, "", "").png)
    for name, text in tables.items():
        write(root / ".".join(name.rsplit("_", 1)), text)
    return root


def labels(data, **options):
    images = open_source(data, DataOptions.given(options, data)).read("all")
    return dict(zip(images.files, images.label_names(), strict=True))


FLAT = ["img/a.png", "img/b.png", "img/c.png"]
TWO_DEEP = ["pets/cat/1.png", "pets/dog/1.png", "trees/oak/1.png", "trees/fir/1.png"]
PETS = ["cat/1.png", "cat/2.png", "dog/3.png"]


@pytest.mark.parametrize(
    "paths, tables, message, options, expected",
    [
        (TWO_DEEP, {}, r"pets \(--label folder:1\).*--label folder:2", {"label": "folder:2"}, "cat dog fir oak"),
        (TWO_DEEP, {}, "classes could be", {"label": "folder:1"}, "pets pets trees trees"),
        (
            ["train/cat.1.png", "train/cat.2.png", "train/dog.1.png", "train/dog.2.png", "test1/1.png"],
            {},
            r"\(cat, dog\), pass --label 'name:",
            {"label": "name:^[A-Za-z]+"},
            "cat cat dog dog",
        ),
        (
            ["flu/images/1.png", "flu/masks/1.png", "well/images/2.png", "well/masks/2.png"],
            {},
            "images, masks",
            {"ignore": "masks"},
            "flu well",
        ),
        (
            ["train/a/1.png", "train/b/1.png", "test/a/1.png", "extra/b/1.png"],
            {},
            "extra stands beside .* --ignore",
            {"ignore": "ext*"},
            "a a b",
        ),
        (
            ["train/a/1.png", "test/a/1.png", "extra/b/1.png"],
            {},
            "--train-split",
            {"train_split": "extra"},
            "b a a",
        ),
        (
            FLAT,
            {"m_csv": "file,dx,site\na,x,arm\nb,y,arm\nc,x,leg"},
            "columns dx, site; choose one with --label",
            {"label": "DX"},
            "x y x",
        ),
        (FLAT, {"m_csv": "a.png,x,arm\nb.png,y,arm\nc.png,x,leg"}, "columns 2, 3", {"label": "3"}, "arm arm leg"),
        (
            FLAT,
            {"m_csv": "file,label\na,x\nb,y\nc,x", "n_csv": "file,label\na,x\nb,x\nc,y"},
            "n.csv, line 3: .* in m.csv; .* --ignore",
            {"ignore": "m.csv"},
            "x x y",
        ),
        (FLAT, {"m_csv": "file,label\na,x\nb,y\nc,NA"}, r"line 4: .* no label \(NA\)", {"label": "label"}, "x y NA"),
        (FLAT, {"m_csv": "file,label\na,x\nb,y\nc,#N/A"}, "line 4: .* no label", {"ignore": "c.png"}, "x y"),
        (FLAT, {"m_csv": "file,label\na,x\nb,y\nc,x|y"}, "several labels", {"label": "label"}, "x y x|y"),
        ([*FLAT, "j/d.png"], {"m_csv": "file,label\na,x\nb,y\nc,x"}, "no row for j/d.png", {"ignore": "j"}, "x y x"),
        (PETS, {"m_csv": "file,ward\n1.png,x\n2.png,y\n3.png,y"}, "--label folder", {"label": "folder"}, "cat cat dog"),
        (PETS, {"m_csv": "file,label\n1.png,cat\n2.png,dog\n3.png,dog"}, "disagree", {"label": "label"}, "cat dog dog"),
    ],
)
def test_two_readings_are_refused_and_the_named_option_settles_it(tmp_path, paths, tables, message, options, expected):
    root = files(tmp_path, *paths, **tables)
    with pytest.raises(ZooError, match=message):
        labels(root)
    found = labels(root, **options)
    assert [found[file] for file in sorted(found)] == expected.split()


@pytest.mark.parametrize(
    "paths, tables, message",
    [
        (["part0/a.png", "part1/b.png"], {}, "no labels"),
        (["train/a.png", "test/b.png"], {}, "no labels"),
        (["training_set/a.png", "test_set/b.png"], {}, "no labels"),
        (FLAT, {"m_csv": "file,label\na,scab rust\nb,rust scab\nc,well"}, "each list several labels"),
        (["scab rust/a.png", "rust scab/b.png"], {}, "each list several labels"),
        (FLAT, {"m_csv": "file,label\na,scab\nb,rust\nc,scab rust"}, "'scab rust' lists several labels"),
        (FLAT, {"m_csv": "file,label\na,1 5\nb,2\nc,3"}, "several labels"),
        (FLAT, {"m_csv": "file,x,y\na,1,0\nb,1,1\nc,0,1"}, r"line 3 has several labels \(x, y\)"),
        (FLAT, {"m_jsonl": "\n".join(f'{{"file": "{f}", "labels": ["x", "y"]}}' for f in "abc")}, "several labels"),
        (FLAT, {"m_jsonl": '{"file": "a.png", "label": "x"}\n{"file": "b'}, "line 2: this is not JSON"),
        (FLAT, {"m_csv": "file,label\na.png,fox\nb.png,bear, polar\nc.png,fox"}, "line 3 has more cells"),
        (FLAT, {"m_csv": 'file,label\na.png,x\nb.png,"y\n' + "c.png,x\n" * 30_000}, "line 3: a quotation mark"),
        (FLAT, {"m_csv": 'file,label\na.png,x\nb.png,y\nc.png,"x\n'}, "line 4: a quotation mark"),
        (FLAT, {"m_csv": "file;label\na;chêne\nb;x\nc;x".encode("cp1252")}, "not UTF-8"),
        (FLAT, {"m_txt": "file\tlabel\na.png\tx\nb.png\ty\nc.png\tx".encode("utf-16")}, "not UTF-8"),
        (
            [f"x{n}.png" for n in range(9)],
            {"m_csv": "id,target\n" + "".join(f"x{n},0.{n}1\n" for n in range(9))},
            "measurements",
        ),
        (["train/a/1.png", "test/a/1.png", "copy/train/a/1.png"], {}, "copy stands beside"),
        (FLAT, {"m_csv": "file,label,group\na,,1\nb,,1\nc,,2"}, "no labels"),
        (FLAT, {"m_xlsx": "damaged"}, "cannot read m.xlsx"),
        (FLAT, {"m_csv": "file,label,split\na,x,train\nb,y,\nc,x,val"}, "img/b.png: in no split"),
        (["0.png", "1.png", "2.png"], {"m_csv": "0,1,x\n1,2,y\n2,0,x"}, "columns 1, 2 each name other images"),
        (["p/1.png", "q/1.png"], {"m_csv": "file,label\n1.png,x\n1.png,y"}, "could be p/1.png, q/1.png"),
        (["p/1.png", "q/2.png"], {"m_csv": "file,label\nq/1.png,x\nq/2.png,y"}, "'q/1.png' is not among"),
        (["a/1.png", os.fsdecode(b"caf\xe9/2.png")], {}, "is not UTF-8"),
    ],
)
def test_no_reading_is_refused_in_one_line(tmp_path, cli, paths, tables, message):
    with pytest.raises(ZooError, match=message):
        labels(files(tmp_path, *paths, **tables))
    code, out, error = cli("inspect", tmp_path)
    assert (code, out, error.count("\n")) == (1, "", 1)


@pytest.mark.parametrize(
    "paths, tables, expected",
    [
        (["car/1.png", "train/2.png"], {}, "car train"),
        (["invalid/1.png", "valid/2.png"], {}, "invalid valid"),
        (["freight_train/1.png", "passenger_train/2.png"], {}, "freight_train passenger_train"),
        (["test_photos/a/1.png", "test_photos/b/2.png"], {}, "a b"),
        (["cat_images/1.png", "dog_images/2.png"], {}, "cat_images dog_images"),
        (["skin_part_1/a.png", "skin_part_2/b.png"], {"m_csv": "id,dx\na,x\nb,y"}, "x y"),
        (["mask/1.png", "no_mask/2.png"], {}, "mask no_mask"),
        (["train/a/1.png", "train/b/1.png", "test/unknown/1.png"], {}, "a b"),
        (["train_1/a/1.png", "train_2/b/1.png", "val/a/1.png"], {}, "a b a"),
        (PETS, {"train_txt": "cat/1.png 0\ncat/2.png 0\ndog/3.png 1"}, "cat cat dog"),
        (["xrays/a.png", "xrays/b.png"], {"m_csv": "file,finding\na,x\nb,y"}, "x y"),
        (PETS, {"1_txt": "3 0.5 0.5 0.1 0.1"}, "cat cat dog"),
        (FLAT, {"m_csv": "file,class_id,class_name\na,0,x\nb,1,y\nc,0,x"}, "x y x"),
        (FLAT, {"m_csv": "file,car,train\na,0,1\nb,1,0\nc,1,0"}, "train car car"),
        (FLAT, {"m_csv": "file,group\na,x\nb,y\nc,x"}, "x y x"),
        (FLAT, {"m_csv": "file,label\na,x\nb,X.\nc,x"}, "x x x"),
        (FLAT, {"m_csv": "file,subject\na,x\nb,y\nc,x"}, "x y x"),
        (FLAT, {"m_json": '{"a.png": "x", "b.png": "y", "c.png": "x"}'}, "x y x"),
    ],
)
def test_names_that_look_like_something_else(tmp_path, paths, tables, expected):
    found = labels(files(tmp_path, *paths, **tables))
    assert [found[file] for file in sorted(found)] == expected.split()


@pytest.mark.parametrize("target", ["..", "../..", "."])
def test_links_that_lead_back_are_not_followed(tmp_path, target):
    root = files(tmp_path / "data", *PETS)
    (root / "cat" / "up").symlink_to(target)
    assert list(labels(root)) == PETS and "cat/up" in bp_zoo.inspect(root).text


def test_ignoring_a_folder_does_not_move_its_rows_to_other_images(tmp_path, monkeypatch):
    paths = ["train/1.png", "train/2.png", "val/1.png", "val/2.png"]
    files(tmp_path / "data", *paths, train_csv="id,label\n1,x\n2,y", val_csv="id,label\n1,y\n2,x")
    monkeypatch.chdir(tmp_path)
    for pattern in ("val", "data/val/", tmp_path / "data" / "val"):
        assert labels("data", ignore=[pattern]) == {"train/1.png": "x", "train/2.png": "y"}


@pytest.mark.parametrize(
    "options, message",
    [
        ({"label": "dx"}, "no table of the images has a column 'dx'"),
        ({"group": "patient"}, "--group: no table"),
        ({"label": "name:("}, "no regular expression"),
        ({"label": "folder:0"}, "counts from 1"),
        ({"label": "folder:2"}, "finds no label in a/0_0.png"),
        ({"group": "name:^x"}, "finds no group in a/0_0.png"),
        ({"pixel_range": (9, 1)}, "black and of white"),
        ({"lable": "x"}, "unknown key 'lable'"),
    ],
)
def test_faulty_options(tmp_path, options, message):
    with pytest.raises(ZooError, match=message):
        labels(class_folders(tmp_path), **options)


def test_a_table_given_as_the_data_says_what_it_leaves_out(tmp_path):
    table = tmp_path / "some.csv"
    put(tmp_path, [Item(n, "xy"[n % 2], "") for n in range(9)], "{n}.png")[:6].to_csv(table, index=False)
    result = bp_zoo.inspect(table)
    assert len(result.table) == 6 and "3, not labelled in some.csv: 6.png" in result.text


@pytest.mark.parametrize("row", ["f{0}/{1}.png,{2}", "{1}.png,f{0},{2}", "C:\\old\\F{0}\\{1},{2}"])
def test_work_is_linear_when_many_folders_hold_the_same_names(tmp_path, row):
    def calls(folders):
        cells = [(f, n, "xy"[n % 2]) for f in range(folders) for n in range(10)]
        header = "file,folder,label\n" if row.count(",") == 2 else "file,label\n"
        table = write(tmp_path / "t.csv", header + "\n".join(row.format(*each) for each in cells))
        tree = Tree("data", lambda _: [Blob(str(table))], [f"f{f}/{n}.png" for f, n, _ in cells], ["t.csv"])
        with cProfile.Profile() as profile:
            read_tree(tree, DataOptions())
        return pstats.Stats(profile).total_calls

    assert calls(400) < 4.4 * calls(100)
