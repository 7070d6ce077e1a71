import copy
import json

import pytest
import timm
import torch
from safetensors.torch import load_file, save, save_file
from timm.models._hub import save_for_hf

import bp_zoo
from bp_zoo import ZooError
from bp_zoo.attention import PAPER_BLOCKS
from bp_zoo.models.insertion import attention_blocks
from bp_zoo.models.loading import attention_is_untrained
from bp_zoo.models.names import load_model, options_of
from tests.support import scramble

every_block = pytest.mark.parametrize("block", PAPER_BLOCKS)
X = torch.randn(2, 3, 40, 40, generator=torch.Generator().manual_seed(0))


@pytest.fixture(scope="module")
def backbone():
    return scramble(timm.create_model("resnet18"), 0.1).eval()


@pytest.fixture
def served(hub, backbone):
    for tag in ("a1_in1k", "tv_in1k"):
        hub.add(f"timm/resnet18.{tag}", {"model.safetensors": save(backbone.state_dict())})


@every_block
def test_graft_has_the_backbones_logits(served, backbone, block):
    model = timm.create_model(f"resnet18_{block}", pretrained=True).eval()
    assert model.pretrained_cfg["tag"] == "graft_a1_in1k"
    assert torch.equal(model(X), backbone(X))
    assert attention_is_untrained(model)
    model.train()(X).square().sum().backward()
    assert all(any(p.grad.any() for p in each.parameters()) for each in attention_blocks(model).values())


@pytest.mark.parametrize(
    "block, options",
    [("bp", {"gate_activation": "tanh"}), ("bp", {"gate_activation": "relu"}), ("bam", {}), ("nl", {}), ("ha", {})],
)
def test_grafts_that_are_equal_within_rounding(served, backbone, block, options):
    model = timm.create_model(f"resnet18_{block}.graft_tv_in1k", pretrained=True, **options)
    torch.testing.assert_close(model.eval()(X), backbone(X), rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("kwargs", [{"num_classes": 0}, {"in_chans": 1}, {"features_only": True}])
def test_graft_adapts_as_the_backbone_does(served, kwargs):
    ours, theirs = (timm.create_model(name, pretrained=True, **kwargs).eval() for name in ("resnet18_se", "resnet18"))
    x = X[:, : kwargs.get("in_chans", 3)]
    torch.testing.assert_close(ours(x), theirs(x), rtol=0, atol=0)


@pytest.mark.parametrize(
    "name, block, options",
    [
        ("resnet10t", "cbam", {"bias": True}),
        ("resnet14t", "fca", {}),
        ("resnext50_32x4d", "eca", {}),
        ("resnet18d", "srm", {}),
        ("cifar_resnet20", "bp", {"pooling": "max"}),
    ],
)
def test_add_attention_keeps_logits_and_reloads(tmp_path, name, block, options):
    model = scramble(timm.create_model(name, num_classes=5), 0.05).eval()
    before = model(X)
    assert torch.equal(bp_zoo.add_attention(model, block, **options)(X), before)
    after = scramble(model, 0.05)(X)
    bp_zoo.save_model(model, tmp_path / "ours")
    save_for_hf(model, tmp_path / "timms", safe_serialization=True)
    for folder in ("ours", "timms"):
        reloaded = timm.create_model(f"local-dir:{tmp_path / folder}", pretrained=True).eval()
        assert torch.equal(reloaded(X), after)
        assert options_of(reloaded) == options and not attention_is_untrained(reloaded)


@pytest.mark.parametrize(
    "name, block, options, message",
    [
        ("seresnet18", "se", {}, "already has attention"),
        ("cifar_resnet20_eca", "se", {}, "already has attention"),
        ("test_vit", "se", {}, "no stage of this VisionTransformer makes maps"),
        ("test_convnext", "sk", {}, "only timm's plain ResNets"),
        ("test_convnext", "cc", {"stages": 1}, "no place in stage 1"),
        ("test_convnext", "se", {"stages": [0]}, "numbered from 1"),
        ("test_convnext", "se", {"after": "stages.9"}, "no module 'stages.9'; is it stages"),
        ("test_convnext", "se", {"after": "head"}, "not a batch of maps"),
        ("test_convnext", "se", {"after": "stem", "stages": 1}, "without stages"),
        ("resnet10t", "se", {"after": "bn1"}, "freezing or synchronising"),
        ("resnet10t", "se", {"expansion": 2}, "no option expansion"),
    ],
)
def test_add_attention_refuses_and_changes_nothing(name, block, options, message):
    model = timm.create_model(name)
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(ZooError, match=message):
        bp_zoo.add_attention(model, block, **options)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize("kwargs", [{}, {"num_classes": 3}, {"features_only": True}])
@pytest.mark.parametrize("damage", ["prefix", "no attention"])
def test_weights_with_other_keys_are_always_an_error(tmp_path, kwargs, damage):
    file = bp_zoo.save_model(timm.create_model("cifar_resnet20_se"), tmp_path) / "model.safetensors"
    weights = {key: value.clone() for key, value in load_file(file).items()}
    if damage == "prefix":
        save_file({f"backbone.{key}": value for key, value in weights.items()}, file)
    else:
        save_file({key: value for key, value in weights.items() if ".se." not in key}, file)
    with pytest.raises(RuntimeError, match="do not fit"):
        timm.create_model(f"local-dir:{tmp_path}", pretrained=True, **kwargs)


def test_export_of_a_compiled_channels_last_model_keeps_options_and_drops_the_sources_claims(served, tmp_path):
    model = timm.create_model("resnet18_bp", pretrained=True, num_classes=2, pooling="avg", expansion=1).eval()
    scramble(model.layer1[0].se).to(memory_format=torch.channels_last)
    bp_zoo.save_model(torch.compile(model), tmp_path, ["猫", "dog"])
    config = json.loads((tmp_path / "config.json").read_text())
    assert config["label_names"] == ["猫", "dog"] and "num_classes" not in config["model_args"]
    assert not {"tag", "test_input_size", "paper_ids", "description"} & set(config["pretrained_cfg"])
    assert torch.equal(load_model(tmp_path).eval()(X), model(X))
    with pytest.raises(ZooError, match="trained with pooling='avg'"):
        load_model(tmp_path, pooling="max")


def test_trained_attention_is_not_grafted_over(tmp_path):
    model = scramble(timm.create_model("resnet18_eca"), 0.05).eval()
    save_file(model.state_dict(), tmp_path / "w.safetensors")
    overlay = {"file": str(tmp_path / "w.safetensors")}
    assert torch.equal(timm.create_model("resnet18_eca", True, pretrained_cfg_overlay=overlay).eval()(X), model(X))


@pytest.mark.parametrize(
    "name, message",
    [
        ("resnet18_pb", "is it resnet18"),
        ("cifar_resnet56_bp", "no pretrained weights"),
        ("hf-hub:a/b", "cannot download"),
    ],
)
def test_unloadable_model_is_one_clear_line(hub, name, message):
    with pytest.raises(ZooError, match=message):
        load_model(name)
