import pytest
import timm
import torch
from timm.optim import create_optimizer_v2

import bp_zoo
from bp_zoo.attention import BLOCKS, PAPER_BLOCKS, Site
from bp_zoo.evaluation.cost import cost
from bp_zoo.models.insertion import attention_blocks
from bp_zoo.models.resnet import BACKBONES
from tests.support import python, scramble

every_block = pytest.mark.parametrize("block", PAPER_BLOCKS)
COUNTS = {
    "bp": (23_528_872, 367_604_520),
    "se": (11_776_552, 28_071_976),
    "fca": (11_776_552, 28_071_976),
    "cbam": (11_777_352, 28_073_576),
    "srm": (11_697_192, 25_617_448),
    "eca": (11_689_548, 25_557_118),
}


def count(name, **kwargs):
    with torch.device("meta"):
        return sum(p.numel() for p in timm.create_model(name, **kwargs).parameters())


@pytest.mark.parametrize("block", COUNTS)
def test_parameters_are_the_papers(block):
    assert (count(f"resnet18_{block}"), count(f"resnet50_{block}")) == COUNTS[block]


def test_parameters_with_options():
    assert [count("resnet18_bp", expansion=r) for r in (2, 4, 16)] == [15_173_032, 17_958_312, 34_669_992]
    assert (count("resnet50_se", bias=True), count("resnet50_cbam", bias=True)) == (28_088_024, 28_089_624)
    assert (count("cifar_resnet20"), count("cifar_resnet20_bp")) == (272_474, 546_986)


def test_multiply_adds():
    assert cost(timm.create_model("resnet50"), (3, 224, 224))["macs"] == 4_089_184_256


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_multiply_adds_include_attention_in_windows(device):
    """For each pixel and channel: three projections, then q·k, q·r and the sum of values at 49 offsets."""
    block = BLOCKS["sasa"].layer.at(Site(32, 5, 16, 1)).to(device)
    assert cost(block, (16, 5, 5))["macs"] == 25 * 32 * (3 * 16 + 2 * 49 + 7)  # projections, q·k and a v, q·r


def test_every_pair_is_registered():
    assert all(timm.is_model(f"{backbone}_{block}") for backbone in BACKBONES for block in PAPER_BLOCKS)
    assert [row["model"] for row in bp_zoo.list_models("resnet34*_bp", pretrained=True)] == ["resnet34_bp"]


@every_block
@pytest.mark.parametrize("backbone", ["resnet18", "cifar_resnet20"])
def test_a_seed_gives_every_block_the_same_backbone(backbone, block):
    def state(name):
        torch.manual_seed(5)
        return timm.create_model(name, num_classes=7).state_dict()

    plain, attended = state(backbone), state(f"{backbone}_{block}")
    assert all(torch.equal(attended[key], value) for key, value in plain.items())


def test_timms_initialisation_of_convolutions_does_not_reach_the_projections():
    model = timm.create_model("resnet18_se")
    model.init_weights()
    assert 0.05 < model.layer1[0].se.mlp.fc1.weight.std() < 0.09


def test_block_args_do_not_remove_the_attention():
    assert len(attention_blocks(timm.create_model("cifar_resnet20_se", block_args={}))) == 9


def test_fca_grids():
    for name, grids in [("resnet18_fca", [56, 28, 14, 7]), ("cifar_resnet18_fca", [32, 16, 8, 7])]:
        assert [block.grid for block in attention_blocks(timm.create_model(name)).values()][::2] == grids


def test_timms_optimiser_exempts_srm_from_weight_decay():
    model = timm.create_model("cifar_resnet20_srm")
    groups = create_optimizer_v2(model, "sgd", lr=1, weight_decay=0.1).param_groups
    exempt = {p for group in groups if not group["weight_decay"] for p in group["params"]}
    assert set(model.layer1[0].se.parameters()) <= exempt


@pytest.mark.parametrize(
    "name, channels, reductions",
    [
        ("cifar_resnet20", [16, 16, 32, 64], [1, 1, 2, 4]),
        ("cifar_resnet18_eca", [64, 64, 128, 256, 512], [1, 1, 2, 4, 8]),
        ("resnet18_srm", [64, 64, 128, 256, 512], [2, 4, 8, 16, 32]),
    ],
)
def test_features(name, channels, reductions):
    x, shapes = torch.randn(2, 1, 32, 32), [(2, c, 32 // r, 32 // r) for c, r in zip(channels, reductions, strict=True)]
    features = timm.create_model(name, features_only=True, in_chans=1)
    assert (features.feature_info.channels(), features.feature_info.reduction()) == (channels, reductions)
    assert [each.shape for each in features(x)] == shapes
    model = timm.create_model(name, in_chans=1)
    assert [each.shape for each in model.forward_intermediates(x)[1]] == shapes
    for indices in (2, [-2, -1]):
        assert [each.shape for each in model.forward_intermediates(x, indices, intermediates_only=True)] == shapes[-2:]
    assert model.prune_intermediate_layers([-1], prune_head=False) == [len(shapes) - 1] and model(x).ndim == 2
    model.prune_intermediate_layers([-2])
    assert model(x).shape == shapes[-2]


@every_block
def test_export_fx_and_compile_agree_with_eager(block):
    model = scramble(timm.create_model(f"cifar_resnet20_{block}", layers=(1, 1, 1))).eval()
    x = torch.randn(2, 3, 9, 11)
    for other in (torch.export.export(model, (x,)).module(), torch.fx.symbolic_trace(model)):
        torch.testing.assert_close(other(x), model(x))
    torch.compiler.reset()
    model.train().to(memory_format=torch.channels_last)
    torch.testing.assert_close(torch.compile(model, fullgraph=True, backend="eager")(x), model(x))


@every_block
def test_gradient_checkpointing_gives_the_same_gradients(block):
    model, x = scramble(timm.create_model(f"cifar_resnet20_{block}")), torch.randn(2, 3, 8, 8)
    plain = torch.autograd.grad(model(x).sum(), list(model.parameters()))
    model.set_grad_checkpointing()
    torch.testing.assert_close(torch.autograd.grad(model(x).sum(), list(model.parameters())), plain)


def test_import_loads_no_library_beyond_timms():
    code = (
        "import sys, timm; a = set(sys.modules); import bp_zoo; print(*{m.split('.')[0] for m in set(sys.modules) - a})"
    )
    assert python("-c", code).split() == ["bp_zoo"]
