"""`add_attention` on networks of every kind."""

import copy
import json
import pickle

import pytest
import timm
import torch
import torchvision
from timm.layers import freeze_batch_norm_2d
from torch import nn
from torch.nn.utils import prune

import bp_zoo
from bp_zoo import ZooError
from bp_zoo.attention import BLOCKS
from bp_zoo.attention.options import parse_block
from bp_zoo.models.insertion import attention_blocks
from bp_zoo.models.loading import attention_is_untrained
from bp_zoo.models.names import load_model, options_of, parts_of_model
from bp_zoo.schema.model import block_label
from tests.support import scramble

X = torch.randn(2, 3, 64, 64, generator=torch.Generator().manual_seed(0))
# With the number of blocks that each gets: one for each unit, or else for each stage.
TIMM = {
    "convnext_atto": 12,
    "efficientnet_b0": 16,
    "mobilenetv3_small_100": 11,
    "regnetx_002": 13,
    "resnetv2_50": 16,
    "densenet121": 58,
    "ghostnet_100": 16,
    "res2net50_26w_4s": 16,
    "skresnet18": 4,
    "repvgg_a0": 4,
}
TORCHVISION = {"resnet18": 8, "resnet50": 16, "shufflenet_v2_x0_5": 16, "mobilenet_v2": 17, "mobilenet_v3_small": 11}


def trained_looking(model):
    """With statistics that fit its weights, so that the image reaches every layer."""
    torch.optim.swa_utils.update_bn([X], scramble(model, 0.02))
    return model.eval()


def check_graft(model, count, block="cbam", **where):
    before, old = trained_looking(model)(X), copy.deepcopy(model.state_dict())
    assert bp_zoo.add_attention(model, block, example=X, **where) is model
    blocks = attention_blocks(model)
    assert len(blocks) == count and old.keys() < model.state_dict().keys()
    assert not any(module.training for module in model.modules())
    torch.testing.assert_close(model(X), before)
    model.load_state_dict(old)
    torch.testing.assert_close(model(X), before)
    model(X).square().mean().backward()
    assert all(any(p.grad.any() for p in each.parameters()) for each in blocks.values())
    for each in blocks.values():
        scramble(each, 0.1)
    assert not torch.allclose(model(X), before)


@pytest.mark.parametrize("name", TIMM)
def test_timm_families_take_a_block_train_it_and_load_by_name(tmp_path, name):
    check_graft(model := timm.create_model(name, num_classes=3), TIMM[name])
    bp_zoo.save_model(model, tmp_path)
    loaded = timm.create_model(f"local-dir:{tmp_path}", pretrained=True).eval()
    assert torch.equal(loaded(X), model(X)) and parts_of_model(loaded) == (name, "cbam")


@pytest.mark.parametrize("name", TORCHVISION)
def test_torchvision_families_take_a_block_and_train_it(tmp_path, name):
    check_graft(model := torchvision.models.get_model(name, num_classes=3), TORCHVISION[name])
    model.zero_grad()
    assert torch.equal(pickle.loads(pickle.dumps(model))(X), model(X))
    torch.testing.assert_close(freeze_batch_norm_2d(copy.deepcopy(model))(X), model(X), rtol=1e-2, atol=1e-2)
    with pytest.raises(ZooError, match=r"torch\.save"):
        bp_zoo.save_model(model, tmp_path)


@pytest.mark.parametrize("block", [name for name, block in BLOCKS.items() if block.graftable])
def test_every_graftable_block_joins_signed_channels_last_maps(block):
    model = scramble(timm.create_model("test_convnext"), 0.1).eval()
    before = model(X)
    torch.testing.assert_close(bp_zoo.add_attention(model, block, example=X)(X), before, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "name, where, count",
    [
        ("resnet10t", {"stages": [3, 4]}, 2),
        ("cifar_resnet20", {"stages": 2}, 3),
        ("test_convnext", {"stages": (4, 3)}, 6),
        ("resnet10t", {"after": ["layer2", "layer3.0.act1"]}, 2),
        ("test_efficientnet", {"after": "conv_stem"}, 1),
    ],
)
def test_chosen_places_are_saved_with_the_model(tmp_path, name, where, count):
    check_graft(model := timm.create_model(name), count, "ge", **where)
    bp_zoo.save_model(model, tmp_path)
    assert torch.equal(load_model(tmp_path).eval()(X), model(X))
    assert options_of(load_model(tmp_path)).keys() == where.keys() - {"after"}
    assert load_model(tmp_path, num_classes=2).eval()(X).shape == (2, 2)
    features = load_model(tmp_path, features_only=True).eval()(X)
    torch.testing.assert_close(features, model.forward_intermediates(X, intermediates_only=True))


class Permuted(nn.Module):
    def forward(self, x):
        return x.permute(0, 2, 3, 1)


class Awkward(nn.Module):
    """Its maps have as many channels as pixels a side, and it takes a view of one."""

    def __init__(self):
        super().__init__()
        self.first, self.permuted, self.shared = nn.Conv2d(3, 16, 4, 4), Permuted(), nn.ReLU()
        self.loop = Loop()

    def forward(self, x):
        x = self.first(x)
        return x.view(len(x), -1).mean() + self.shared(self.shared(self.permuted(self.loop(x)))).mean((1, 2))


class Loop(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(16, 16, 1)

    def forward(self, x):
        for child in self.children():
            x = child(x)
        return x


def test_the_channel_axis_is_found_when_all_axes_are_alike():
    check_graft(model := Awkward(), 2, "gam", after=["first", "permuted"])
    assert (model.first.attention.is_nhwc, model.permuted.attention.is_nhwc) == (False, True)


@pytest.mark.parametrize(
    "where, message",
    [
        ({}, "say where blocks go in a Awkward, with after=.* first, permuted"),
        ({"after": ["first", "shared"]}, "runs 2 times"),
        ({"after": ["first", "loop"]}, "would run 2 times"),
        ({"after": "first", "example": torch.zeros(1, 5, 8, 8)}, "example="),
        ({"after": []}, "one module or more"),
    ],
)
def test_a_refused_model_is_as_it_was(where, message):
    model = Awkward()
    before, layout = model(X), repr(model)
    with pytest.raises(ZooError, match=message):
        bp_zoo.add_attention(model, "se", **where)
    assert repr(model) == layout and torch.equal(model(X), before) and all(m.training for m in model.modules())


def test_a_detectors_backbone_takes_blocks():
    backbone = torchvision.models.mobilenet_v2(width_mult=0.25).features[:4]
    backbone.out_channels = 8
    anchors = torchvision.models.detection.anchor_utils.AnchorGenerator(((16,),), ((1.0,),))
    model = torchvision.models.detection.RetinaNet(backbone, 2, 64, 64, anchor_generator=anchors, score_thresh=0).eval()
    before = model(list(X))
    bp_zoo.add_attention(model, "eca", after=["backbone.1", "backbone.3"], example=(list(X),))
    torch.testing.assert_close(model(list(X)), before)
    assert len(attention_blocks(model)) == 2


def test_an_old_checkpoint_gives_its_outputs_but_never_replaces_trained_attention():
    old = trained_looking(timm.create_model("cifar_resnet20"))
    model = bp_zoo.add_attention(freeze_batch_norm_2d(timm.create_model("cifar_resnet20")), "cbam").eval()
    model.load_state_dict(old.state_dict(), strict=False)
    torch.testing.assert_close(model(X), old(X), rtol=1e-4, atol=1e-4)
    assert attention_is_untrained(model)
    with pytest.raises(RuntimeError, match="Missing key"):
        scramble(model).load_state_dict(old.state_dict())


@pytest.mark.parametrize(
    "damage",
    [
        lambda m: prune.l1_unstructured(m.conv1, "weight", 0.5),
        lambda m: setattr(m, "fc", nn.Sequential(nn.Linear(64, 3))),
    ],
)
def test_a_model_that_would_not_load_never_replaces_a_good_folder(tmp_path, damage):
    bp_zoo.save_model(model := timm.create_model("cifar_resnet20_se"), tmp_path)
    files = {file: file.read_bytes() for file in tmp_path.iterdir()}
    damage(model)
    with pytest.raises(ZooError, match="would not load again"):
        bp_zoo.save_model(model, tmp_path)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == files


def test_weights_that_were_saved_undilated_keep_their_outputs(tmp_path):
    model = timm.create_model("resnet18_sk", output_stride=8, dilate=False, zero_init_last=False).eval()
    config = json.loads((file := bp_zoo.save_model(model, tmp_path) / "config.json").read_text())
    del config["model_args"]["dilate"]
    file.write_text(json.dumps(config))
    assert torch.equal(load_model(tmp_path).eval()(X), model(X))
    model = timm.create_model("resnet18_sk", output_stride=8, zero_init_last=False).eval()
    assert torch.equal(load_model(bp_zoo.save_model(model, tmp_path)).eval()(X), model(X))


def test_stages_as_users_type_them():
    assert parse_block("se:stages=4+3") == parse_block("se:stages=[3, 4]") == ("se", {"stages": [3, 4]})
    assert block_label(*parse_block("se:stages=3")) == "se:stages=3"


def test_another_backbone_is_compared_exported_and_published(tmp_path, photos, recipe):
    recipe = recipe.read_text().replace("size = 8", "size = 32")
    (file := tmp_path / "recipe.toml").write_text(recipe)
    blocks = ["se:stages=3+4", "eca"]
    result = bp_zoo.compare(photos, tmp_path / "out", backbones=["test_convnext"], blocks=blocks, seeds=1, recipe=file)
    assert not result.failures and set(result.table.block) == {"plain", *blocks}
    for line in result.table.create:
        assert eval(line, {"timm": timm}).num_classes == 3
    run = tmp_path / "out" / "test_convnext_se-stages=3+4" / "seed0"
    assert len(attention_blocks(load_model(run))) == 6
    [published] = bp_zoo.publish(run, namespace="me", dry_run=True, out=tmp_path / "hub")
    assert published["name"].startswith("test_convnext_se.")
    pytest.importorskip("onnxruntime")
    assert bp_zoo.export_onnx(run, tmp_path / "model.onnx", any_size=True) < 1e-4
