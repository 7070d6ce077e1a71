"""Nothing that was trained on is scored."""

import json
import shutil
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import bp_zoo
from bp_zoo import ZooError
from bp_zoo.data.known import KNOWN
from bp_zoo.schema.index import read_index
from bp_zoo.utils.files import read_json
from tests.data.layouts import Item, put
from tests.support import CLASSES, class_folders, encoded, parquet, picture, write


def sides(table, key):
    """How many splits each value of a key is in."""
    return set(table.groupby(key).split.nunique())


@given(st.lists(st.tuples(st.sampled_from("xy"), st.integers(0, 11)), min_size=10, max_size=40))
def test_groups_of_any_sizes_and_classes_stay_on_one_side(rows):
    rows += [("x", 20), ("x", 21), ("y", 22), ("y", 23)]
    with tempfile.TemporaryDirectory() as scratch:
        frame = put(Path(scratch), [Item(n, label, "") for n, (label, _) in enumerate(rows)], "{n}.png")
        frame.assign(group=[f"{'Pp'[n % 2]}{group}" for n, (_, group) in enumerate(rows)]).to_csv(
            Path(scratch, "labels.csv"), index=False
        )
        table = bp_zoo.inspect(scratch).table
    assert sides(table, table.group.str.lower()) == {1} and set(table.groupby("label").split.nunique()) == {2}


@pytest.mark.parametrize(
    "pattern, column, options",
    [
        ("{n}.png", "group", {}),
        ("{n}.png", "Patient ID", {}),
        ("{n}.png", "animal", {"group": "animal"}),
        ("{label}/animal{group}/{n}.png", "", {"label": "folder:1", "group": "folder:2"}),
        ("{label}/animal{group}-{n}.png", "", {"group": r"name:animal(\d+)"}),
        ("train/{label}/photo{group}_png.rf.{n:032x}.png", "", {}),
    ],
)
def test_a_fifth_of_the_groups_is_held_out(tmp_path, pattern, column, options):
    rows = [(pattern.format(n=n, label="xy"[n // 40], group=n // 4), "xy"[n // 40], n // 4) for n in range(80)]
    for n, (file, _, _) in enumerate(rows):
        write(tmp_path / file, Item(n, "", "").png)
    truth = pd.DataFrame(rows, columns=["file", "label", "truth"])
    if column:
        truth.rename(columns={"truth": column}).to_csv(tmp_path / "labels.csv", index=False)
    table = bp_zoo.inspect(tmp_path, **options).table.merge(truth)
    assert sides(table, "truth") == {1} and Counter(table.label[table.split == "val"]) == {"x": 8, "y": 8}
    assert sides(bp_zoo.inspect(tmp_path, **options | {"group": "none"}).table.merge(truth), "truth") != {1}


@pytest.mark.parametrize("pattern, options", [("{label}/{n}.png", {}), ("{label}{n}.png", {"label": "name:^."})])
def test_a_table_may_give_only_the_groups(tmp_path, pattern, options):
    frame = put(tmp_path, [Item(n, "xy"[n // 10], "") for n in range(20)], pattern)
    frame[["file"]].assign(group=[n // 2 for n in range(20)]).to_csv(tmp_path / "groups.csv", index=False)
    table = bp_zoo.inspect(tmp_path, **options).table
    assert set(table.label) == {"x", "y"} and table.group.nunique() == 10 and sides(table, "group") == {1}


def test_the_same_image_under_two_classes_is_named_and_stays_on_one_side(tmp_path):
    class_folders(tmp_path, "ab", count=10)
    for file in list(tmp_path.glob("a/*")):
        shutil.copy(file, tmp_path / "b")
    result = bp_zoo.inspect(tmp_path)
    assert "under two classes: a/0_0.png (a) = b/0_0.png (b)" in result.text
    assert sides(result.table, result.table.file.str[2:]) == {1} and "val" in set(result.table.split)


@pytest.fixture
def leaky(tmp_path):
    """Four of its 13 test images are training images: as they are, and in other files and under another class."""
    root = tmp_path / "leaky"
    class_folders(root / "Training", count=6)
    class_folders(root / "Testing", count=3, first=50)
    jpeg = write(root / "Training" / "a" / "photo.jpg", encoded(picture(0, 70), "JPEG")).read_bytes()
    write(root / "Testing" / "a" / "same.jpg", jpeg)
    write(root / "Testing" / "a" / "padded.jpg", jpeg + b"\0")
    write(root / "Testing" / "a" / "converted.png", encoded(Image.open(root / "Training" / "a" / "photo.jpg")))
    write(root / "Testing" / "c" / "mislabelled.bmp", encoded(picture(1, 0), "BMP"))
    return root


def test_copies_across_given_splits_are_left_out_of_every_score(tmp_path, cli, leaky, recipe):
    arguments = ["--blocks", "se", "--seeds", 1, "--recipe", recipe, "--jobs", 1, "--out", tmp_path / "out"]
    code, out, error = cli("compare", leaky, *arguments)
    assert code == 0 and "Left out of the score: 4 copies of training images (2 exact copies, 2 with" in error
    assert "9 images, without 4 copies" in out and set(pd.read_csv(tmp_path / "out" / "results.csv").images) == {9}
    run = tmp_path / "out" / "cifar_resnet20" / "seed0"
    shutil.rmtree(leaky / "Training")
    for data in (leaky, leaky / "Testing"):
        code, out, error = cli("eval", run, "--data", data, "--json")
        [score] = json.loads(out)
        assert (score["images"], score["left_out"]) == (9, 4) and "left out of the score: 4" in error
        assert score["top1"] == read_json(run / "result.json")["top1"]


def test_official_splits_stay_whole(tmp_path, leaky, recipe, monkeypatch):
    monkeypatch.setenv("BP_ZOO_DATA", str(tmp_path))
    leaky.rename(tmp_path / "cifar10")
    record = bp_zoo.train("cifar_resnet20", "cifar10", tmp_path / "run", recipe=recipe)
    assert record["images"] == bp_zoo.evaluate(tmp_path / "run", "cifar10")[0]["images"] == 13
    assert "includes 4 copies of training images: the official split stays whole" in bp_zoo.inspect("cifar10").text
    for name in ("cifar10", "cifar100"):
        assert KNOWN[name].test_digest == read_index()[f"cifar_resnet20.{name}"]["run"]["test_digest"]


def test_a_group_that_crosses_given_splits_is_left_out(tmp_path, recipe):
    items = [Item(n, "xy"[n % 2], "train" if n < 12 else "val") for n in range(18)]
    frame = put(tmp_path / "data", items, "{n}.png").assign(patient=[n // 7 for n in range(18)])
    frame.to_csv(tmp_path / "data" / "labels.csv", index=False)
    record = bp_zoo.train("cifar_resnet20", tmp_path / "data", tmp_path / "run", recipe=recipe)
    assert record["images"] == bp_zoo.evaluate(tmp_path / "run", tmp_path / "data")[0]["images"] == 4


@pytest.fixture(scope="module")
def trained(tmp_path_factory, recipe):
    root = tmp_path_factory.mktemp("trained")
    bp_zoo.train("cifar_resnet20", class_folders(root / "photos", count=10), root / "run", recipe=recipe)
    return root


@pytest.fixture
def own(trained, tmp_path, monkeypatch):
    """A working folder with `photos`, of which `run` held out six; and the run's result."""
    monkeypatch.chdir(shutil.copytree(trained, tmp_path / "here"))
    return read_json(Path("run", "result.json"))


def test_the_hold_out_survives_any_change_to_the_folder(own):
    Path("photos/a").rename("photos/A")
    for number, file in enumerate(sorted(Path("photos").glob("*/*"))):
        Image.open(file).save(file.with_name(f"{number}.bmp"))
        file.unlink()
    [score] = bp_zoo.evaluate("run", "photos")
    assert (score["images"], score["left_out"], score["top1"]) == (6, 24, own["top1"])
    write(Path("photos/b/new.png"), encoded(picture(1, 99)))
    assert bp_zoo.evaluate("run", "photos", split="hold-out")[0]["top1"] == own["top1"]
    assert bp_zoo.evaluate(shutil.copytree("run/model", "moved"), "photos")[0]["images"] == 7
    assert bp_zoo.update_leaderboard("board", models=["run"], data="photos").table.images.tolist() == [7]
    assert bp_zoo.evaluate("run", "photos", split="all")[0]["images"] == 31


def test_a_record_that_included_training_images_is_replaced(own):
    bp_zoo.update_leaderboard("board", models=["run"], data="photos", split="all")
    assert bp_zoo.update_leaderboard("board", models=["run"], data="photos").table.images.tolist() == [6]


def test_fine_tuning_inherits_what_the_weights_were_trained_on(own, recipe):
    class_folders(Path("more/train"), count=4, first=20)
    shutil.copytree("photos", "more/val")
    assert bp_zoo.train("run", "more", "second", recipe=recipe)["images"] == 6
    assert bp_zoo.evaluate("second", "photos")[0]["images"] == 6
    with pytest.raises(ZooError, match="nothing is left to score"):
        bp_zoo.evaluate("second", "more/train")


def test_a_published_model_holds_no_hashes_and_still_leaves_its_images_out(own, cli):
    shutil.copytree("run/model", "bare", ignore=shutil.ignore_patterns("trained_on*"))
    assert bp_zoo.evaluate("bare", "photos")[0]["images"] == 6
    write(Path("photos/b/new.png"), encoded(picture(1, 99)))
    assert "no list of the training images of bare" in cli("eval", "bare", "--data", "photos")[2]
    [result] = bp_zoo.publish("run", namespace="me", dry_run=True)
    assert not list(Path(result["folder"]).glob("trained_on*"))
    assert bp_zoo.evaluate(result["folder"], "photos")[0]["images"] == 7


def test_a_run_remembers_its_options_and_new_shots_of_a_trained_group_are_left_out(tmp_path, cli, recipe, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for n in range(40):
        write(Path(f"data/{'xy'[n // 20]}/animal{n // 4}/{n}.png"), Item(n, "", "").png)
    write(Path("data/x/blurred.png"), b"unreadable")
    command = ["train", "cifar_resnet20", "--data", "data", "--recipe", recipe, "--out", "run"]
    assert cli(*command, "--label", "folder:1", "--group", "folder:2", "--ignore", "blurred*")[0] == 0
    assert cli(*command)[0] == 0 and "different run" in cli(*command, "--group", "none")[2]
    for n, folder in enumerate(list(Path("data").glob("*/animal*"))):
        write(folder / "later.png", Item(100 + n, "", "").png)
    assert bp_zoo.evaluate("run", "data")[0]["images"] == 10
    row = bp_zoo.update_leaderboard("board", models=["run"], data="data", runs=["run"]).table.iloc[0]
    assert "--ignore 'blurred*' --label folder:1 --group folder:2" in row.command
    assert bp_zoo.evaluate("run", class_folders(Path("other"), "xy", first=200))[0]["images"] == 8


def test_outputs_inside_the_data_are_never_read_as_data(tmp_path, cli, recipe, monkeypatch):
    monkeypatch.chdir(class_folders(tmp_path / "photos", count=6))
    before = bp_zoo.inspect(".", csv="table.csv", plot="samples.png").table
    command = ["compare", ".", "--blocks", "se", "--seeds", 1, "--recipe", recipe, "--jobs", 1, "--out", "runs/x"]
    assert cli(*command)[0] == 0 and list(Path("runs/x").glob("plots/*.png"))
    bp_zoo.update_leaderboard("board", models=["runs/x/cifar_resnet20/seed0"], data=".", runs=["runs/x"])
    bp_zoo.explain("a", ["runs/x/cifar_resnet20_se/seed0"], "gates.jpg", gates=True)
    code, _, error = cli(*command)
    assert code == 0 and "runs to do" not in error and bp_zoo.inspect(".").table.equals(before)
    assert len(bp_zoo.predict("runs/x/cifar_resnet20/seed0", ".")) == 18


def scene(number):
    coarse = np.random.default_rng(number).integers(0, 256, (6, 6, 3), np.uint8)
    return Image.fromarray(coarse).resize((96, 64), Image.Resampling.BICUBIC)


def test_resized_and_re_encoded_copies_are_reported_and_can_be_left_out(tmp_path):
    for number in range(60):
        write(tmp_path / ("train", "val")[number >= 40] / "xy"[number % 2] / f"{number}.png", encoded(scene(number)))
    write(tmp_path / "val" / "x" / "small.png", encoded(scene(0).resize((48, 32))))
    write(tmp_path / "val" / "y" / "lossy.jpg", encoded(scene(1), "JPEG", quality=50))
    text = bp_zoo.inspect(tmp_path).text
    assert "2 scored images are near-copies" in text and "val/x/small.png ~ train/x/0.png" in text
    assert "scored on 22 " in text and "scored on 20 " in bp_zoo.inspect(tmp_path, group="near-copies").text
    write(tmp_path / "test" / "x" / "large.png", encoded(scene(2).resize((150, 100))))
    assert "1 test images are near-copies" in bp_zoo.inspect(tmp_path).text


def test_training_images_are_known_again_after_the_whole_folder_is_resized(tmp_path, recipe):
    for number in range(40):
        write(tmp_path / "large" / "xy"[number % 2] / f"{number}.png", encoded(scene(number)))
        write(tmp_path / "small" / "xy"[number % 2] / f"{number}.jpg", encoded(scene(number).resize((60, 40)), "JPEG"))
    record = bp_zoo.train("cifar_resnet20", tmp_path / "large", tmp_path / "run", recipe=recipe)
    assert bp_zoo.evaluate(tmp_path / "run", tmp_path / "small")[0]["images"] == record["images"] == 8


def test_new_images_are_scored_where_all_images_look_alike(tmp_path, recipe):
    for number in range(40):
        image = scene(number % 2)
        image.putpixel((number, 0), (0, 0, 0))
        write(tmp_path / ("old", "new")[number >= 30] / "xy"[number % 2] / f"{number}.png", encoded(image))
    bp_zoo.train("cifar_resnet20", tmp_path / "old", tmp_path / "run", recipe=recipe)
    assert bp_zoo.evaluate(tmp_path / "run", tmp_path / "new")[0]["images"] == 10


def model_of(folder, classes):
    return bp_zoo.save_model(
        timm.create_model("cifar_resnet20", layers=(1, 1, 1), num_classes=len(classes)), folder, classes
    )


def test_labels_are_not_matched_by_position_when_names_disagree(tmp_path):
    numbers, words = model_of(tmp_path / "numbers", list("12345")), model_of(tmp_path / "words", list(CLASSES))
    folders = class_folders(tmp_path / "data", "01234", 1)
    shard = parquet(tmp_path / "x.parquet", [encoded(picture(0, n)) for n in range(3)], label=([0, 1, 2], None))
    for model, data in [("cifar_resnet20.cifar10", "digits"), (numbers, folders), (numbers, shard)]:
        with pytest.raises(ZooError, match=r"has no class '0'.*--by-position"):
            bp_zoo.evaluate(model, data)
    assert bp_zoo.evaluate(numbers, folders, by_position=True)[0]["images"] == 5
    assert bp_zoo.evaluate(words, shard)[0]["images"] == 3  # it has no names that could disagree
