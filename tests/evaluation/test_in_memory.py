"""Models and images that are objects, and not files."""

import numpy as np
import pytest
import timm
import torch
import torchvision
from PIL import Image

import bp_zoo
from bp_zoo import ZooError
from bp_zoo.models.names import load_model
from tests.support import picture


def answers(model, images):
    return [each["predictions"] for each in bp_zoo.predict(model, images)]


def test_every_form_of_an_image_gives_the_files_answer(tmp_path, finished_run):
    (image := picture(1, 0, (20, 12))).save(tmp_path / "a.png")
    model, array = load_model(finished_run).train(), np.array(image)
    tensor = torch.from_numpy(array).permute(2, 0, 1)
    [expected] = answers(finished_run, tmp_path / "a.png")
    for given in (image, array, array / 255, array[None], tensor, tensor[None] / 255, [image], iter([array])):
        assert answers(model, given) == [expected]
    assert model.training and all(p.requires_grad for p in model.parameters())


def test_a_pillow_image_is_turned_upright_as_its_file_is(tmp_path, finished_run):
    (exif := Image.Exif())[274] = 6
    picture(1, 0, (20, 12)).save(file := tmp_path / "turned.jpg", exif=exif)
    assert answers(finished_run, Image.open(file)) == answers(finished_run, file)


@pytest.mark.parametrize(
    "given, message",
    [(np.zeros((3, 9, 9), np.uint8), "height, width, channels"), (torch.randn(3, 9, 9), "not normalised"), (7, "int")],
)
def test_what_is_no_image_is_refused(finished_run, given, message):
    with pytest.raises(ZooError, match=message):
        bp_zoo.predict(finished_run, given)


def test_a_module_is_scored_as_its_folder_is_and_never_on_its_training_images(finished_run, photos):
    model = load_model(finished_run)
    ours, stored = bp_zoo.evaluate([model, finished_run], photos)
    assert (ours["hits"], ours["sha256"]) == (stored["hits"], None)
    with pytest.raises(ZooError, match="33 copies of training images"):
        bp_zoo.evaluate(model, photos / "train")


def test_modules_are_explained_and_exported(tmp_path):
    own = bp_zoo.add_attention(torchvision.models.shufflenet_v2_x0_5(num_classes=3), "se")
    models, images = [timm.create_model("cifar_resnet20_se"), own], [picture(0, 0), picture(1, 0)]
    for gates in (False, True):
        assert bp_zoo.explain(images, models, tmp_path / "maps.png", gates=gates).stat().st_size > 5000
    pytest.importorskip("onnxruntime")
    assert (
        bp_zoo.export_onnx(
            timm.create_model("cifar_resnet20_cbam", layers=(1, 1, 1)), tmp_path / "a.onnx", any_size=True
        )
        < 1e-4
    )
