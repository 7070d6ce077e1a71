import shutil

import pytest
from pydantic import create_model

import bp_zoo
from bp_zoo import ZooError
from bp_zoo.analysis.boards import make_boards
from bp_zoo.analysis.records import Records
from bp_zoo.schema.formats import FORMAT, MIGRATIONS, read_record
from bp_zoo.schema.index import read_index
from bp_zoo.schema.recipe import Recipe, changed_values
from bp_zoo.schema.run import RunRecord
from bp_zoo.training.run_folder import RunFolder
from bp_zoo.utils.files import read_json, write_json
from tests.format1 import FOLDER


def test_every_earlier_format_has_a_migration():
    assert sorted(MIGRATIONS) == list(range(1, FORMAT))


def test_a_migrated_run_has_the_fields_of_a_new_one_and_loses_none(finished_run, tmp_path):
    old = RunFolder(FOLDER / "finished" / "plain")
    record = old.record()
    measured_since = {"gates", "by_class", "references"}  # they cannot be derived from an old record
    assert record.keys() == RunFolder(finished_run).record().keys() - measured_since
    assert (record["train_precision"], record["micro_batches"]) == ("fp32", 1)
    stored = read_json(old.description_file) | read_json(old.result)
    assert {key for key in stored if stored[key] != record[key]} == {"format", "data"}
    for entry in read_index().values():
        write_json(tmp_path / "run.json", entry["run"])
        assert read_record(tmp_path / "run.json", RunRecord)["format"] == FORMAT


@pytest.mark.parametrize(
    "change, message",
    [({"seed": "first"}, "its seed is"), ({"setup": {}}, "its setup.hardware is"), ({"format": None}, "upgrade")],
)
def test_a_damaged_record_is_named_with_its_field(finished_run, tmp_path, change, message):
    run = RunFolder(shutil.copytree(finished_run, tmp_path / "run"))
    write_json(run.description_file, read_json(run.description_file) | change)
    with pytest.raises(ZooError, match=rf"run\.json .*{message}"):
        run.record()


def test_no_default_of_a_recipe_has_changed():
    """A stored run means the default by every key that it lacks, or holds at that value."""
    stored = read_json(FOLDER / "finished" / "plain" / "run.json")["recipe"]
    assert changed_values(stored).keys() == set("epochs batch_size lr warmup size augment padding crop_pct".split())


def test_a_new_recipe_key_disturbs_no_run_and_no_board(tmp_path, photos, recipe, finished_run, monkeypatch):
    extended = create_model("Recipe", __base__=Recipe, cutout=(int, 0))
    for module in ("schema.recipe", "training.recipe", "training.run_folder"):
        monkeypatch.setattr(f"bp_zoo.{module}.Recipe", extended)
    shared = {"recipe": recipe, "epochs": 6}
    run = shutil.copytree(finished_run, tmp_path / "old")
    old = bp_zoo.train("cifar_resnet20_bp", photos, run, options={"expansion": 2}, **shared)
    new = bp_zoo.train("cifar_resnet20", photos, tmp_path / "new", **shared)
    assert new["recipe"].keys() - old["recipe"].keys() == {"cutout"}
    assert [len(board.rows) for board in make_boards([old, new], [], {})] == [2]
    for change in ({"recipe": new["recipe"] | {"cutout": 8}}, {"train_precision": "fp16"}, {"micro_batches": 2}):
        assert len(make_boards([old, new | change], [], {})) == 2
    Records(tmp_path / "board").put_run(old)
    Records(tmp_path / "board").put_run(old | {"recipe": new["recipe"]})
    assert len(list((tmp_path / "board").rglob("*.json"))) == 1
