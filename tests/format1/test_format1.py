import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

import bp_zoo
from bp_zoo import ZooError
from bp_zoo.utils.files import read_json
from tests.format1 import DATA_SETS, FOLDER, NETWORK, write_data
from tests.support import encoded, picture, python, write


@pytest.fixture(autouse=True)
def working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FOLDER, tmp_path / "here"))
    write_data(Path())


def recorded(data):
    return read_json(Path("finished", data, "result.json"))


@pytest.mark.parametrize("data", DATA_SETS)
def test_a_stopped_run_resumes_with_its_hold_out_to_the_same_weights(data):
    options = {"recipe": "tiny.toml", "epochs": 8, "pretrained": False, "precision": "fp32"}
    record = bp_zoo.train(NETWORK, data, f"stopped/{data}", **options)
    assert (record["data_digest"], record["hits"]) == (recorded(data)["data_digest"], recorded(data)["hits"])
    ours, theirs = (load_file(f"{kind}/{data}/model/model.safetensors") for kind in ("stopped", "finished"))
    torch.testing.assert_close(ours, theirs, rtol=1e-2, atol=1e-2)  # another processor rounds differently
    assert bp_zoo.train(NETWORK, data, f"finished/{data}", **options)["sha256"] == recorded(data)["sha256"]


@pytest.mark.parametrize("data, options", [("plain", {}), ("deep", {}), ("nested", {"label": "folder:1"})])
def test_a_finished_run_scores_as_it_did(data, options):
    [score] = bp_zoo.evaluate(f"finished/{data}", data, **options)
    assert (score["data_digest"], score["hits"]) == (recorded(data)["data_digest"], recorded(data)["hits"])


def test_later_scores_leave_out_its_copies():
    assert (recorded("copies")["images"], bp_zoo.evaluate("finished/copies", "copies")[0]["images"]) == (12, 6)


def test_its_training_images_are_found_again_in_a_changed_folder_or_the_score_is_refused():
    Path("plain/a").rename("plain/A")
    write(Path("plain/b/new.png"), encoded(picture(1, 99)))
    assert bp_zoo.evaluate("finished/plain", "plain")[0]["images"] == 7
    Path("plain/c/2_0.png").unlink()
    with pytest.raises(ZooError, match="has changed since"):
        bp_zoo.evaluate("finished/plain", "plain")


def test_a_comparison_takes_more_seeds_on_its_own_hold_out():
    result = bp_zoo.compare(
        "roboflow", "comparison", blocks=["se"], seeds=2, recipe="tiny.toml", precision="fp32", jobs=1
    )
    assert len(result.boards) == 1 and result.table.seeds.tolist() == [2, 2]
    assert set(result.table.data_digest) == {recorded("roboflow")["data_digest"]}


def test_a_leaderboard_renders_the_same_rows_and_its_records_hold_unchanged():
    before = pd.read_csv("board/results.csv")
    records = {file: file.read_bytes() for file in Path("board/records").rglob("*.json")}
    bp_zoo.update_leaderboard("board", check=True)
    bp_zoo.update_leaderboard("board")
    pd.testing.assert_frame_equal(pd.read_csv("board/results.csv"), before)
    assert len(before) == 3 and before.latency_ms.notna().all()
    assert all(file.read_bytes() == content for file, content in records.items())


def test_an_indexed_weight_loads_by_name_and_gets_its_card(monkeypatch):
    monkeypatch.setenv("BP_ZOO_INDEX", "index")
    code = "import timm, bp_zoo; from pathlib import Path; from bp_zoo.hub.cards import Records, zoo_cards"
    code += "; model = timm.create_model('cifar_resnet20.plain', True, layers=(1, 1, 1), channels=(4, 4, 4))"
    code += "; print(model.fc.bias.tolist()); print(zoo_cards(Records(Path('none')), [])['cifar_resnet20.plain'])"
    bias, card = python("-c", code).split("\n", 1)
    assert bias == str(load_file("finished/plain/model/model.safetensors")["fc.bias"].tolist())
    assert f"| {recorded('plain')['top1']:.2f} |" in card
