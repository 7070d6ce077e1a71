"""What every block must do inside a network."""

import pytest
import timm
import torch

import bp_zoo
from bp_zoo import ZooError
from bp_zoo.attention import BLOCKS, Head
from bp_zoo.models.insertion import attention_blocks
from bp_zoo.models.loading import attention_is_untrained
from bp_zoo.models.names import load_model
from bp_zoo.training.run_folder import RunFolder
from tests.support import ROOT, picture, python, scramble, snippets, write

every_block = pytest.mark.parametrize("block", BLOCKS)
X = torch.randn(2, 3, 13, 18, generator=torch.Generator().manual_seed(0))
PUBLISHED = {
    "resnet18_ge": 12_535_072,
    "resnet50_ge": 33_637_592,
    "resnet18_coord": 11_764_248,
    "resnet50_coord": 27_474_864,
    "resnet18_bam": 11_712_503,
    "resnet50_bam": 25_915_099,
    "resnet50_sk": 26_154_496,
    "resnet50_adl": 25_557_032,
    "resnet50_nl": 25_557_032 + 2 * (2 * 512**2 + 4.5 * 512) + 3 * 2_101_760,
    "resnet18_cc": 11_689_512 + 1.25 * 512**2 + 1.25 * 512 + 1,
    "resnet18_dual": 11_689_512 + 1.25 * 512**2 + 1.25 * 512 + 2,
    "resnet18_ema": 11_689_512 + 525_824 - 512 * 513,  # the convolution that never learns is held in buffers
    "resnet18_pma": 11_689_512 + 4 * 512**2 + 5 * 512,
    "resnet18_ea": 11_689_512 + sum(c * (c + 1) + c / 2 * (2 * c + 1) + c for c in (128, 256)),
}


def count(name, leave_out=lambda key, p: False, **options):
    with torch.device("meta"):
        return sum(
            p.numel() for key, p in timm.create_model(name, **options).named_parameters() if not leave_out(key, p)
        )


def small(block, **kwargs):
    return timm.create_model(f"cifar_resnet20_{block}", layers=(1, 1, 2), **kwargs)


def test_published_parameter_counts():
    assert {name: count(name) for name in PUBLISHED} == PUBLISHED
    assert count("resnet18_ge", form="theta") == 12_445_992
    assert count("resnet18_gam", lambda key, p: ".se." in key and p.ndim == 1) == 16_041_512
    assert count("resnet50_sasa", lambda key, p: key.endswith(("rows", "columns"))) == 18_012_200
    assert count("resnet50_splat") + count("resnet50d") - count("resnet50") == 27_483_240


@pytest.mark.parametrize("backbone", ["resnet18", "resnet34", "resnet50", "resnet101"])
def test_bp_lite_has_at_most_a_tenth_of_bps_parameters(backbone):
    plain = count(backbone)
    added = [count(f"{backbone}_bp_lite", form=form) - plain for form in ("narrow", "grouped", "low-rank")]
    assert max(added) <= (count(f"{backbone}_bp") - plain) / 10


def test_insertion_points():
    def insertion_points(name):
        with torch.device("meta"):
            return [
                key.removeprefix("layer").removesuffix("_attention")
                for key in attention_blocks(timm.create_model(name))
            ]

    assert insertion_points("resnet50_nl") == ["2.0", "2.2", "3.0", "3.2", "3.4"]
    assert (insertion_points("resnet18_bam"), insertion_points("cifar_resnet20_bam")) == (
        ["1.1", "2.1", "3.1"],
        ["1.2", "2.2"],
    )
    assert (insertion_points("resnet18_adl"), insertion_points("cifar_resnet20_cc")) == (["3.0", "4.0", "4.1"], ["3.2"])
    assert insertion_points("resnet50_mhsa") == ["4.0.conv2", "4.1.conv2", "4.2.conv2"] and insertion_points(
        "resnet18_pma"
    ) == ["global_pool"]
    stage = timm.create_model("cifar_resnet20_nl").layer2
    assert [name for name, _ in stage.named_children()] == ["0", "0_attention", "1", "2", "2_attention"]


@every_block
def test_save_reload_features_and_torch_export(tmp_path, block):
    model = scramble(small(block), 0.1).eval()
    bp_zoo.save_model(model, tmp_path)
    assert torch.equal(load_model(tmp_path).eval()(X), model(X)) and not attention_is_untrained(model)
    features = load_model(tmp_path, features_only=True).eval()(X)
    assert [each.shape[1:] for each in features] == [(16, 13, 18), (16, 13, 18), (32, 7, 9), (64, 4, 5)]
    assert torch.equal(features[-1], model.forward_features(X))
    torch.testing.assert_close(torch.export.export(model, (X,)).module()(X), model(X))


@every_block
def test_a_bottleneck_network_trains_in_bf16(block):
    model = timm.create_model(
        f"cifar_resnet50_{block}", layers=(1, 1, 1, 1), channels=(16, 16, 32, 32), zero_init_last=False
    )
    with torch.autocast("cpu", torch.bfloat16):  # on smaller maps the trainer does not use bf16
        logits = model.to(memory_format=torch.channels_last)(X.repeat(1, 1, 2, 2))
    logits.float().square().sum().backward()
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.requires_grad)


@every_block
@pytest.mark.parametrize("backbone", ["cifar_resnet20", "resnet14t"])
def test_grafting_keeps_the_logits_or_says_why_not(backbone, block):
    narrow = {"channels": (16, 16, 32, 32)} if backbone == "resnet14t" else {}
    model = scramble(timm.create_model(backbone, **narrow), 0.1).eval()
    before = model(X)
    if BLOCKS[block].graftable:
        assert attention_is_untrained(bp_zoo.add_attention(model, block))
    else:
        for attempt in (lambda: bp_zoo.add_attention(model, block), lambda: small(block, pretrained=True)):
            with pytest.raises(ZooError, match="no neutral start"):
                attempt()
    torch.testing.assert_close(model(X), before, rtol=1e-4, atol=1e-4)


def test_ema_is_not_grafted_onto_signed_features():
    with pytest.raises(ZooError, match="no neutral start"):
        bp_zoo.add_attention(timm.create_model("cifar_resnet20", act_layer="silu"), "ema")


@pytest.mark.parametrize("block", [name for name, block in BLOCKS.items() if block.placement.kind == "head"])
def test_head_survives_reset_classifier(block):
    model = small(block).eval()
    head, pooled = model.global_pool, model.forward_head(model.forward_features(X), pre_logits=True)
    model.reset_classifier(0)
    assert isinstance(head, Head) and model.global_pool is head and torch.equal(model(X), pooled)
    with pytest.raises(ZooError, match="its pooling"):
        model.reset_classifier(3, "max")
    model.reset_classifier(0, "")
    assert model(X).shape == small(block, num_classes=0, global_pool="")(X).shape == (2, 64, 4, 5)


def test_a_users_block_from_the_docs_is_compared_by_the_same_command(tmp_path, photos, recipe, monkeypatch):
    monkeypatch.setenv(
        "BP_ZOO_BLOCKS", str(write(tmp_path / "my_blocks.py", snippets((ROOT / "docs" / "blocks.md").read_text())))
    )
    python(
        "-m",
        "bp_zoo",
        "compare",
        photos,
        "--out",
        tmp_path / "out",
        "--blocks",
        "peak",
        "--seeds",
        1,
        "--recipe",
        recipe,
        "--jobs",
        1,
    )
    assert RunFolder(tmp_path / "out" / "cifar_resnet20_peak" / "seed0").record()["block"] == "peak"
    run = tmp_path / "out" / "cifar_resnet20_peak" / "seed0"
    python("-m", "bp_zoo", "publish", run, "--namespace", "me", "--tag", "a", "--dry-run", "--out", tmp_path / "hub")
    monkeypatch.delenv("BP_ZOO_BLOCKS")
    with pytest.raises(ZooError, match="BP_ZOO_BLOCKS"):
        load_model(run)
    card = snippets((tmp_path / "hub" / "cifar_resnet20_peak.a" / "README.md").read_text())
    picture(0, 0).save(tmp_path / "photo.jpg")
    assert python("-c", card.replace("hf-hub:me/", "local-dir:hub/"), cwd=tmp_path)[0] in "abc"
    with pytest.raises(ZooError, match="taken"):
        bp_zoo.register_block("se", BLOCKS["eca"].layer)
