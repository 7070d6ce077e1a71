import json
import shutil

import pytest
import timm
import torch
from PIL import Image

import bp_zoo
from bp_zoo.evaluation import evaluate
from tests.support import CLASSES, class_folders, scramble, write


def always(folder, output, classes=None, **kwargs):
    """A saved model whose first choice is always one class, and whose next are the following ones."""
    model = timm.create_model("cifar_resnet20", num_classes=len(classes or range(1000)), layers=(1, 1, 1), **kwargs)
    model.fc.weight.data.zero_()
    model.fc.bias.data = -((torch.arange(model.num_classes) - output) % model.num_classes).float()
    return bp_zoo.save_model(model, folder, classes)


def test_score_equals_a_plain_loop_over_timms_transform(tmp_path):
    data = class_folders(tmp_path / "data", count=9, size=(50, 37))
    model = scramble(timm.create_model("cifar_resnet20_cbam", num_classes=3), 0.1).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    files = sorted(data.glob("*/*"))
    with torch.no_grad():
        x = torch.stack([transform(Image.open(file)) for file in files])
        model.fc.bias -= model(x).mean(0)
        guesses = model(x).argmax(1).tolist()
    right = sum(CLASSES[guess] == file.parent.name for guess, file in zip(guesses, files, strict=True))
    [score] = bp_zoo.evaluate(bp_zoo.save_model(model, tmp_path / "model", list(CLASSES)), data)
    assert len(set(guesses)) > 1 and score["top1"] == pytest.approx(100 * right / 27, abs=1e-3)


def test_imagenet_labels_follow_the_model_when_folders_are_missing(tmp_path, cli):
    data = class_folders(tmp_path / "val", ["n01440764", "n01751748", "n01753488", "n15075141"], 1)  # 0, 65, 66, 999
    code, out, _ = cli("eval", f"local-dir:{always(tmp_path / 'model', 65)}", "--data", data, "--json")
    [score] = json.loads(out)
    assert (code, score["images"], score["top1"], score["top5"]) == (0, 4, 25, 50)


@pytest.mark.parametrize("budget, decodes", [(2**30, 12), (1, 24)])
def test_each_image_is_decoded_once_for_the_models_that_fit_together(tmp_path, monkeypatch, budget, decodes):
    data, calls, decode = class_folders(tmp_path / "data", ["a", "b", "b2"]), [], evaluate.decode
    models = [always(tmp_path / "1", 0, ["b", "a", "b2"]), always(tmp_path / "2", 0, ["x", "b2", "b", "a"], in_chans=1)]
    monkeypatch.setattr(evaluate, "decode", lambda *args, **kwargs: calls.append(1) or decode(*args, **kwargs))
    monkeypatch.setattr(evaluate, "GROUP_BYTES", budget)
    assert [round(score["top1"]) for score in bp_zoo.evaluate(models, data)] == [33, 0]
    assert len(calls) == decodes


@pytest.mark.parametrize("file, message", [("a/x.jpg", "x.jpg"), ("a/x.HEIC", "x.HEIC"), ("z/x.png", "no class 'z'")])
def test_bad_image_or_class_is_one_line(tmp_path, cli, finished_run, file, message):
    write(class_folders(tmp_path) / file, b"nothing")
    code, out, error = cli("eval", finished_run, "--data", tmp_path)
    assert (code, out, error.count("\n")) == (1, "", 1) and message in error


def test_non_finite_logits_are_not_scored(tmp_path, photos):
    model = timm.create_model("cifar_resnet20", num_classes=3)
    model.fc.bias.data[0] = torch.nan
    with pytest.raises(bp_zoo.ZooError, match="non-finite"):
        bp_zoo.evaluate(bp_zoo.save_model(model, tmp_path), photos)


def test_a_model_is_not_scored_on_the_images_that_it_was_trained_on(tmp_path, photos, recipe):
    record = bp_zoo.train("cifar_resnet20", photos / "train", tmp_path / "run", recipe=recipe, epochs=1)
    moved = shutil.copytree(photos / "train", tmp_path / "moved")
    [score] = bp_zoo.evaluate(tmp_path / "run", moved)
    assert score["data"].endswith("hold-out (6 images)")
    assert (score["hits"], score["data_digest"]) == (record["hits"], record["data_digest"])
    assert bp_zoo.evaluate(tmp_path / "run", moved, split="all")[0]["images"] == 33


def test_predict(tmp_path, cli, photos):
    model = always(tmp_path, 1, ["cat", "[red]dog\x1b[2J"])
    results = bp_zoo.predict(model, [photos / "val" / "a", photos / "val" / "b" / "1_50.png"], top=1)
    assert len(results) == 4 and results[0]["predictions"][0]["probability"] == pytest.approx(0.7311, abs=1e-4)
    code, out, _ = cli("predict", model, results[0]["image"])
    assert code == 0 and "73.1%" in out and "[red]dog [2J" in out
    assert cli("predict", model, tmp_path / "none.jpg")[::2] == (
        1,
        f"error: there is no image at {tmp_path}/none.jpg\n",
    )


def test_a_saved_graft_says_that_it_is_one(tmp_path, cli, photos):
    model = bp_zoo.add_attention(timm.create_model("cifar_resnet20", num_classes=3), "se")
    bp_zoo.save_model(model, tmp_path, list(CLASSES))
    assert "attention is untrained" in cli("eval", tmp_path, "--data", photos)[1]
    assert "attention is untrained" in cli("predict", tmp_path, photos / "val")[2]
    assert "attention is untrained" in cli("list", "resnet18_se")[1]
