import json
import shutil

import pandas as pd
import pytest
import timm
import torch
from huggingface_hub import HfApi, ModelCard
from huggingface_hub.utils import _http
from safetensors.torch import load_file

import bp_zoo
from bp_zoo import ZooError
from bp_zoo.data.labels import imagenet_classes
from bp_zoo.hub.cards import licence_fields
from bp_zoo.hub.weights import from_run
from bp_zoo.models.names import load_model
from bp_zoo.training.recipe import load_recipe
from bp_zoo.training.run_folder import RunFolder
from bp_zoo.utils.files import read_json, sha256, write_json
from scripts.ship import ship, tag_of
from tests.stand_in import READ_TOKEN, WRITE_TOKEN
from tests.support import ROOT, class_folders, python, snippets

NAME = "cifar_resnet20_bp.photos_expansion-2"
REPO = f"me/{NAME}"
FRESH = """
import sys, timm, torch, bp_zoo
from transformers import pipeline

assert "installed" in bp_zoo.__file__
name, repo, run = sys.argv[1:]
x = torch.randn(2, 3, 8, 8)
assert timm.get_pretrained_cfg("cifar_resnet20_bp").tag in (None, "cifar10")
expected = timm.create_model(f"local-dir:{run}/model", pretrained=True).eval()(x)
for each in (name, f"hf-hub:{repo}"):
    assert torch.equal(timm.create_model(each, pretrained=True).eval()(x), expected)
ours = {guess["label"]: guess["probability"] for guess in bp_zoo.predict(name, "photo.jpg")[0]["predictions"]}
theirs = {guess["label"]: guess["score"] for guess in pipeline("image-classification", model=repo)("photo.jpg")}
torch.testing.assert_close(theirs, ours, rtol=1e-4, atol=1e-6)
bp_zoo.update_leaderboard("board", data="photos")
"""


@pytest.fixture(autouse=True)
def owner(hub, index, monkeypatch, tmp_path):
    monkeypatch.setenv("HF_TOKEN", WRITE_TOKEN)
    monkeypatch.setattr(_http.time, "sleep", lambda _: None)
    monkeypatch.chdir(tmp_path)


def edited(finished_run, tmp_path, **result):
    run = shutil.copytree(finished_run, tmp_path / "edited")
    write_json(run / "result.json", read_json(run / "result.json") | result)
    return run


def with_other_weights(finished_run, tmp_path):
    run, model = edited(finished_run, tmp_path), load_model(finished_run)
    model.fc.bias.data += 1
    bp_zoo.save_model(model, run / "model")
    write_json(
        run / "result.json", read_json(run / "result.json") | {"sha256": sha256(run / "model/model.safetensors")}
    )
    return run


def test_published_weights_work_for_a_stranger_with_the_wheel(hub, cli, finished_run, photos, tmp_path, monkeypatch):
    code, out, error = cli("publish", finished_run, "--namespace", "me")
    assert code == 0 and "published" in out and "outside any checkout" in error
    files = hub.repos[REPO].files
    assert set(files) == {".gitattributes", "model.safetensors", "config.json", "README.md", "recipe.toml"}
    assert len(hub.repos[REPO].commits) == 2
    everything = b"".join([*files.values(), (tmp_path / "index" / f"{NAME}.json").read_bytes(), (out + error).encode()])
    assert WRITE_TOKEN.encode() not in everything and str(photos.parent).encode() not in everything

    pinned = hub.repos[REPO].head
    hub.repos[REPO].commit({"notes.txt": b"later"})
    hub.requests.clear()
    shutil.copytree(photos, "photos")
    shutil.copy(photos / "val" / "b" / "1_50.png", "photo.jpg")
    monkeypatch.delenv("HF_TOKEN")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "empty cache"))
    python("-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path / "dist", cwd=ROOT)
    shutil.unpack_archive(next((tmp_path / "dist").iterdir()), "installed", "zip")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "installed"))
    printed = python("-c", FRESH + snippets(files["README.md"].decode()), NAME, REPO, finished_run).splitlines()
    assert printed[0].startswith("b ") and printed[-1] == "(1, 64)"
    assert f"GET /{REPO}/resolve/{pinned}/model.safetensors" in hub.requests
    row = pd.read_csv("board/results.csv").set_index("model").loc[NAME]
    assert row.top1 == round(RunFolder(finished_run).record()["top1"], 3) and "re-evaluated" in row.evidence


def test_publishing_twice_changes_nothing_and_a_changed_card_is_updated(hub, finished_run):
    [first], [second] = (bp_zoo.publish(finished_run, namespace="me", private=True) for _ in range(2))
    assert hub.repos[REPO].private and (second["status"], second["commit"]) == ("unchanged", first["commit"])
    card = hub.repos[REPO].files["README.md"]
    hub.repos[REPO].commit({"README.md": b"stale"})
    assert bp_zoo.publish(finished_run / "model", namespace="me")[0]["status"] == "updated"
    assert hub.repos[REPO].files["README.md"] == card and sum("PUT" in request for request in hub.requests) == 1


@pytest.mark.parametrize("step", ["GET /api/models", "/repos/create", "PUT", "/commit/", "/resolve/"])
@pytest.mark.parametrize("status, message", [(None, "cannot"), (429, "rate limit")])
def test_interrupted_publish_is_one_line_and_can_be_run_again(
    hub, cli, index, finished_run, step, status, message, monkeypatch, tmp_path
):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "cache"))
    hub.faults[step] = status
    code, _, error = cli("publish", finished_run, "--namespace", "me")
    assert code == 1 and error.count("\n") == 1 and message in error and not index.exists()
    hub.faults.clear()
    assert cli("publish", finished_run, "--namespace", "me")[0] == 0
    assert len(hub.repos[REPO].commits) == 2
    assert read_json(index / f"{NAME}.json")["hub"] == {"repo": REPO, "commit": hub.repos[REPO].head}


@pytest.mark.parametrize("token, message", [("", "no Hub token"), (READ_TOKEN, "write token"), ("hf_x", "not accept")])
def test_bad_token_is_one_line(hub, cli, monkeypatch, finished_run, token, message):
    monkeypatch.setenv("HF_TOKEN", token)
    code, _, error = cli("publish", finished_run, "--namespace", "me")
    assert code == 1 and error.count("\n") == 1 and message in error and not hub.repos


def test_other_weights_are_replaced_only_on_request(hub, finished_run, tmp_path, index):
    bp_zoo.publish(finished_run, namespace="me")
    other = with_other_weights(finished_run, tmp_path)
    for message in ("already names other weights", "holds other weights"):
        with pytest.raises(ZooError, match=message):
            bp_zoo.publish(other, namespace="me")
        shutil.rmtree(index, ignore_errors=True)
    bp_zoo.publish(other, namespace="me", replace=True)
    assert hub.repos[REPO].files["model.safetensors"] == (other / "model" / "model.safetensors").read_bytes()


def test_a_copy_that_comes_back_different_is_not_pinned(hub, finished_run, index, monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "cache"))
    hub.corrupt = True
    with pytest.raises(ZooError, match="does not reproduce"):
        bp_zoo.publish(finished_run, namespace="me")
    assert not index.exists()


def test_an_organisations_private_default_is_left_alone(hub, finished_run, monkeypatch):
    asked, real = [], HfApi.create_repo
    monkeypatch.setattr(HfApi, "create_repo", lambda *args, **kwargs: asked.append(kwargs) or real(*args, **kwargs))
    bp_zoo.publish(finished_run, namespace="me")
    assert [each["private"] for each in asked] == [None]


def test_a_licence_that_the_hub_does_not_know_is_other_with_its_name():
    assert licence_fields("Apache-2.0") == {"license": "apache-2.0"}
    assert licence_fields("Fair Noncommercial (v1)") == {"license": "other", "license_name": "fair-noncommercial-v1"}


def test_private_weights_do_not_go_into_a_public_repository(hub, finished_run):
    hub.add(REPO, {".gitattributes": b""})
    with pytest.raises(ZooError, match="public already"):
        bp_zoo.publish(finished_run, namespace="me", private=True)
    assert len(hub.repos[REPO].commits) == 1


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"namespace": "a/b"}, "repository's name"),
        ({"tag": "../x"}, "cannot be a tag"),
        ({"default": True}, "all 50,000"),
        ({"models": "resnet18_bp.graft_a1_in1k"}, "untrained"),
    ],
)
def test_refused_before_any_request(hub, finished_run, arguments, message):
    with pytest.raises(ZooError, match=message):
        bp_zoo.publish(**{"models": finished_run, "namespace": "me"} | arguments)
    assert not hub.requests


def test_default_takes_the_grafts_place(hub, tmp_path, recipe):
    data = class_folders(tmp_path / "data", list(imagenet_classes())[:2], 5)
    bp_zoo.train("resnet18_eca", data, tmp_path / "run", recipe=recipe, epochs=1)
    # Dressed up as a whole ImageNet run, which no test can afford.
    model = load_model(tmp_path / "run", num_classes=1000)
    bp_zoo.save_model(model, tmp_path / "run" / "model", list(imagenet_classes()))
    checksum = sha256(tmp_path / "run" / "model" / "model.safetensors")
    run = edited(tmp_path / "run", tmp_path, images=50_000, sha256=checksum)
    bp_zoo.publish(run, namespace="me", tag="in1k", default=True)
    code = "import timm, bp_zoo; m = timm.create_model('resnet18_eca', pretrained=True)"
    code += "; print(m.pretrained_cfg['tag'], m.fc.bias[3].item())"
    assert python("-c", code).split() == ["in1k", str(model.fc.bias[3].item())]


def test_dry_run_needs_no_token_and_users_text_stays_text(hub, monkeypatch, tmp_path, recipe, index):
    monkeypatch.delenv("HF_TOKEN")
    names = ["<img src=x onerror=alert(1)>", "a|b [x](y)", "---\nlicense: none", "`{{ 7 }}`"]
    data = class_folders(tmp_path / "my: *photos* #1", names, 5)
    run = bp_zoo.train("cifar_resnet20", data, tmp_path / "run", recipe=recipe, epochs=1)
    [result] = bp_zoo.publish(tmp_path / "run", namespace="me", dry_run=True)
    assert not hub.requests and not index.exists() and result["name"] == "cifar_resnet20.my_photos_1"
    folder = tmp_path / result["folder"]
    card = ModelCard.load(folder / "README.md")
    assert (card.data.license, card.data.library_name) == ("apache-2.0", "timm")
    assert card.data.eval_results[0].dataset_name == "my: *photos* #1 hold-out (4 images)"
    assert card.data.eval_results[0].metric_value == run["top1"]
    from markdown_it import MarkdownIt

    page = MarkdownIt("gfm-like", {"linkify": False}).render(card.text)
    assert "&lt;img src=x" in page and "a|b [x](y)" in page and "`{{ 7 }}`" in page and "<em>" not in page
    assert sorted(json.loads((folder / "config.json").read_text())["label_names"]) == sorted(names)
    assert load_recipe(folder / "recipe.toml") == load_recipe(recipe, epochs=1)


def test_shipping_records_the_fp16_file_and_happens_once(finished_run, tmp_path, photos, monkeypatch):
    monkeypatch.setenv("BP_ZOO_DATA", str(shutil.copytree(photos, tmp_path / "data" / "cifar10").parent))

    def as_cifar(run):
        write_json(run / "run.json", read_json(run / "run.json") | {"dataset": "cifar10", "local": []})
        return RunFolder(run)

    run = as_cifar(shutil.copytree(finished_run, tmp_path / "run"))
    name = ship(run, tmp_path)
    assert load_file(tmp_path / f"{name}.safetensors")["fc.weight"].dtype == torch.float16
    assert read_json(tmp_path / f"{name}.json")["run"]["sha256"] == sha256(tmp_path / f"{name}.safetensors")
    assert ship(run, tmp_path) == name
    with pytest.raises(ZooError, match="already ships"):
        ship(as_cifar(with_other_weights(finished_run, tmp_path)), tmp_path)


@pytest.mark.parametrize(
    "changes, tag",
    [
        ({"block": "sk"}, "fast_cifar100"),
        ({"recipe": {"epochs": 100}}, "cifar100"),
        ({"recipe": {"epochs": 100}, "block": "sk"}, None),
        ({"seed": 1}, None),
        ({"options": {"pooling": "avg"}}, None),
    ],
)
def test_which_runs_ship_and_under_which_tag(changes, tag):
    run = {"backbone": "cifar_resnet20", "block": "bp", "options": {}, "seed": 0, "dataset": "cifar100"}
    run |= {"recipe_name": "cifar-fast", "recipe": {"epochs": load_recipe("cifar-fast").epochs}}
    assert tag_of(run | changes) == tag


def test_a_shipped_weight_with_other_classes_leaves_the_bare_name_as_it_was(finished_run, index):
    weight = from_run(RunFolder(finished_run), "three")
    name = weight.name.replace("resnet20", "resnet56")
    write_json(index / f"{name}.json", weight.entry)
    shutil.copy(weight.file, index / f"{name}.safetensors")
    code = "import timm, bp_zoo; print(timm.create_model('cifar_resnet56_bp').num_classes)\n"
    code += "try: timm.create_model('cifar_resnet56_bp', pretrained=True)\nexcept bp_zoo.ZooError as e: print(e)"
    classes, refusal = python("-c", code).splitlines()
    assert classes == "10" and refusal.endswith(name)


def test_no_default_points_at_a_namespace_but_timms_and_the_pinned():
    for row in bp_zoo.list_models():
        for tag in row["grafted"]:
            assert timm.get_pretrained_cfg(f"{row['model']}.{tag}").hf_hub_id.startswith("timm/")
        for tag in row["trained"]:
            cfg = timm.get_pretrained_cfg(f"{row['model']}.{tag}")
            assert cfg.file or cfg.hf_hub_id.startswith("timm/") or len(cfg.hf_hub_id.partition("@")[2]) == 40
