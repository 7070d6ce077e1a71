import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import bp_zoo
from bp_zoo import ZooError
from tests.support import class_folders, encoded, picture, write


def test_the_report_counts_classes_sizes_depths_and_what_was_left_out(tmp_path, cli, photos):
    root = shutil.copytree(photos, tmp_path / "photos")
    write(root / "train" / "a" / "grey.png", encoded(picture(0, 80, (30, 20)).convert("L")))
    write(root / "test" / "1.png", encoded(picture(0, 81)))
    write(root / "notes.pdf", b"")
    code, out, _ = cli("inspect", root, "--ignore", "2_1*", "--ignore", "typo")
    lines = [" ".join(line.split()) for line in out.splitlines()]
    assert code == 0 and lines[2:7] == ["train val", "a 12 3", "b 11 4", "c 9 4", "all 3 classes 32 11"]
    assert "Sizes: from 12x12 to 30x20; the commonest is 12x12 (42)" in lines
    assert "Depths: 42 8-bit RGB, 1 8-bit grey" in lines and "1, no label: test/1.png" in lines
    assert "2, matched by --ignore: train/c/2_1.png, train/c/2_10.png" in lines
    assert "1, an --ignore pattern that matches nothing: typo" in lines and "notes.pdf" in out


@pytest.mark.parametrize("where", ["photos/table.csv", "elsewhere/table.csv"])
def test_the_table_is_valid_data_that_gives_the_same_run(tmp_path, recipe, monkeypatch, where):
    monkeypatch.chdir(tmp_path)
    class_folders(Path("photos"), ["=cmd()", "A", "a", "x, y"], count=5)
    table = bp_zoo.inspect("photos", csv=where).table
    saved = pd.read_csv(where, keep_default_na=False)
    assert list(saved) == ["file", "label", "split", "group"] and saved.label[0] == "'=cmd()"
    assert saved.split.value_counts().to_dict() == {"train": 16, "val": 4}
    assert bp_zoo.inspect(where).table.equals(table)
    assert bp_zoo.inspect(shutil.copy(where, "photos/copy.csv")).table.equals(table)
    Path("photos/copy.csv").unlink()
    runs = [bp_zoo.train("cifar_resnet20", data, f"run{n}", recipe=recipe) for n, data in enumerate(("photos", where))]
    assert runs[0]["sha256"] == runs[1]["sha256"] and runs[0]["hits"] == runs[1]["hits"]


def test_the_table_of_the_digits_is_valid_data(tmp_path):
    table = bp_zoo.inspect("digits", csv=tmp_path / "digits.csv").table
    assert len(table) == 1797 and bp_zoo.inspect(tmp_path / "digits.csv").table.equals(table)


def test_the_plot_has_a_row_for_each_class(tmp_path, photos):
    bp_zoo.inspect(photos, plot=tmp_path / "samples.png")
    pixels = np.asarray(Image.open(tmp_path / "samples.png").convert("RGB")).astype(int)
    rows = [band[40:-40, 200:-50].mean((0, 1)) for band in np.array_split(pixels, 3)]
    assert [row.argmax() for row in rows] == [0, 1, 2] and all(np.ptp(row) > 60 for row in rows)


def test_no_file_of_the_user_is_overwritten(tmp_path):
    root = class_folders(tmp_path)
    for option, file in (("csv", write(root / "notes.csv", "mine")), ("plot", root / "a" / "0_0.png")):
        before = file.read_bytes()
        with pytest.raises(ZooError, match="choose another name"):
            bp_zoo.inspect(root, **{option: file})
        assert file.read_bytes() == before
    for _ in range(2):
        assert len(bp_zoo.inspect(root, csv=root / "out.csv", plot=root / "out.png").table) == 12


def test_data_that_cannot_be_trained_on_is_still_shown(photos):
    assert "It cannot be trained on: " in bp_zoo.inspect(photos / "val", ignore=["a", "b"]).text


def test_train_begins_with_two_lines_about_the_data(tmp_path, cli, photos, recipe):
    error = cli("train", "cifar_resnet20", "--data", photos, "--recipe", recipe, "--out", tmp_path)[2].splitlines()
    assert error[1] == f"{photos}: 3 classes (a, b, c) from folder names; 33 images to train on, 11 to score (val)."
    assert error[2].startswith("No scored image is a copy") and "recipe" in error[0]
