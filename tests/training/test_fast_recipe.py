"""Muon, sizes by epoch, reflection and alternating flips."""

import numpy as np
import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st

import bp_zoo
from bp_zoo import ZooError
from bp_zoo.attention import BLOCKS
from bp_zoo.models.cifar import CifarResNet
from bp_zoo.training.batches import epoch_order, reflected
from bp_zoo.training.muon import Muon
from bp_zoo.training.optimizers import backbone_filters, make_optimizers
from bp_zoo.training.recipe import load_recipe
from bp_zoo.utils.files import read_json, write_json
from tests.support import TINY_RECIPE, write
from tests.training.test_recipes import batches


@pytest.mark.parametrize("shape", [(6, 4, 3, 3), (8, 2, 1, 1)])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_muon_follows_its_formula_by_singular_values(shape, layout):
    filters = [torch.nn.Parameter(torch.randn(shape).double().contiguous(memory_format=layout)) for _ in range(2)]
    expected = [each.detach().flatten(1).numpy().copy() for each in filters]
    muon, momenta = Muon(filters, 0.05, 0.8, torch.float64), [0, 0]
    for _ in range(3):
        for i, each in enumerate(filters):
            each.grad = torch.randn_like(each)
            gradient = each.grad.flatten(1).numpy()
            momenta[i] = 0.8 * momenta[i] + gradient
            u, s, v = np.linalg.svd(gradient + 0.8 * momenta[i], full_matrices=False)
            s /= np.linalg.norm(s)
            for _ in range(4):
                s = 3.4445 * s - 4.775 * s**3 + 2.0315 * s**5
            expected[i] = expected[i] * shape[0] ** 0.5 / np.linalg.norm(expected[i]) - 0.05 * (u * s) @ v
        muon.step()
    np.testing.assert_allclose([each.detach().flatten(1) for each in filters], expected, atol=1e-10)


@pytest.mark.parametrize("block, extra", [("cbam", 0), ("nl", 0), ("pma", 0), ("sk", 9)])
def test_muon_takes_the_backbones_filters_and_those_of_a_block_in_their_place(block, extra):
    assert len(backbone_filters(timm.create_model(f"cifar_resnet20_{block}"))) == 21 + extra


@given(st.integers(1, 200), st.lists(st.integers(8, 32), min_size=1, max_size=8, unique=True))
def test_sizes_share_any_number_of_epochs_equally_and_the_last_ends_the_run(epochs, sizes):
    recipe = load_recipe("cifar-fast", epochs=epochs, sizes=sizes)
    used = [sizes.index(recipe.size_in(epoch)) for epoch in range(epochs)]
    assert used == sorted(used) and used[-1] == len(sizes) - 1
    assert np.ptp(np.bincount(used)) <= 1


@pytest.mark.parametrize("augment", ["pad-crop", "resized-crop"])
def test_the_network_trains_at_each_epochs_size_and_is_exported_at_the_full_one(tmp_path, photos, monkeypatch, augment):
    seen, real = [], CifarResNet.forward

    def forward(self, x):
        seen.append((self.training, x.shape[2]))
        return real(self, x)

    monkeypatch.setattr(CifarResNet, "forward", forward)
    text = TINY_RECIPE.replace("pad-crop", augment).replace("\nsize = 8", "\nsize = 12\nsizes = [8, 10]")
    record = bp_zoo.train("cifar_resnet20", photos, tmp_path / "run", recipe=write(tmp_path / "r.toml", text))
    assert seen[:11] == [(True, 8)] * 4 + [(False, 8)] + [(True, 10)] * 4 + [(False, 10), (False, 12)]
    assert record["preprocessing"]["input_size"] == [3, 12, 12]


def test_sizes_that_a_model_or_recipe_cannot_have_are_refused(tmp_path, photos):
    with pytest.raises(ZooError, match="none of them exceeds"):
        load_recipe("cifar-fast", sizes=[64])
    recipe = write(tmp_path / "r.toml", TINY_RECIPE.replace("\nsize = 8", "\nsize = 160\nsizes = [96, 160]"))
    with pytest.raises(ZooError, match="160 pixels only, and the recipe uses 96"):
        bp_zoo.train("test_vit", photos, tmp_path / "run", recipe=recipe)


@pytest.mark.parametrize("block", BLOCKS)
def test_every_block_trains_at_the_smallest_size(block):
    model, size = timm.create_model(f"cifar_resnet20_{block}", layers=(1, 1, 1)), min(load_recipe("cifar-fast").sizes)
    model(torch.randn(2, 3, size, size)).square().sum().backward()
    assert model.conv1.weight.grad.isfinite().all() and model.conv1.weight.grad.any()


@pytest.mark.parametrize(
    "name, images, survives",
    [
        ("cifar-fast", 50_000, True),
        ("digits", 1438, True),
        ("finetune", 5000, True),
        ("modern-imagenet", 1_281_167, True),
        ("cifar-30", 50_000, False),
    ],
)
def test_weight_decay_alone_leaves_a_third_of_a_gates_weights(name, images, survives):
    recipe, model = load_recipe(name), timm.create_model("cifar_resnet20_bp", layers=(1, 1, 1))
    groups = make_optimizers(model, recipe, "fp32")[0].param_groups
    [group] = [group for group in groups if model.layer1[0].se.fc1.weight in set(group["params"])]
    steps, boost = recipe.epochs * (images // recipe.batch_size), 1 - recipe.momentum * (recipe.optimizer == "sgd")
    shrinking = steps / 2 * group["peak"] * group["weight_decay"] / boost  # each schedule averages half its peak
    assert (np.exp(-shrinking) > 1 / 3) == survives


def rates(block, **changes):
    """Each parameter's peak rate and weight decay under cifar-fast; Muon's have no decay."""
    model = timm.create_model(f"cifar_resnet20{block}", layers=(1, 1, 1))
    groups = [
        g for each in make_optimizers(model, load_recipe("cifar-fast", **changes), "fp32") for g in each.param_groups
    ]
    found = {p: (group["peak"], group.get("weight_decay", 0)) for group in groups for p in group["params"]}
    return {name: found[p] for name, p in model.named_parameters()}


def test_block_lr_is_for_the_matrices_of_blocks_alone_and_shrinks_them_no_faster():
    assert rates("", block_lr=9.0) == rates("")
    assert rates("_perceiver", block_lr=9.0) == rates("_perceiver")
    faster, usual = rates("_se", block_lr=3.0, decay_blocks=True), rates("_se", decay_blocks=True)
    changed = {name: faster[name] for name in usual if faster[name] != pytest.approx(usual[name])}
    assert {name.partition(".se.")[2] for name in changed} == {"mlp.fc1.weight", "mlp.fc2.weight"}
    assert all(found == pytest.approx((3.0, 1e-5)) for found in changed.values())
    with pytest.raises(ZooError, match="give one"):
        load_recipe("cifar-fast", gate_lr=0.1)


def test_a_blocks_fixed_gain_does_not_multiply_its_rate():
    """FcaNet's logits are SE's times the side of its grid: 32, 16 and 8 by stage."""
    se, fca = rates("_se", decay_blocks=True), rates("_fca", decay_blocks=True)
    for stage, side in enumerate((32, 16, 8), 1):
        for matrix in ("fc1", "fc2"):
            peak, decay = se[name := f"layer{stage}.0.se.mlp.{matrix}.weight"]
            assert fca[name] == pytest.approx((peak / side, decay * side))


@pytest.mark.parametrize("block", ["se", "cbam", "srm", "eca", "static", "bp", "bp_lite", "bp_spatial"])
def test_blocks_learn_at_the_classifiers_rate_without_decay_but_faster_behind_an_inner_sigmoid(block):
    found = rates(f"_{block}")
    rate, _ = found["fc.weight"]
    own = {name.partition(".se.")[2]: value for name, value in found.items() if ".se." in name}
    behind = {"fc1.weight", "fc2.weight"} if block.startswith("bp") else set()
    assert own and behind <= set(own)
    assert own == {name: (4 * rate if name in behind else rate, 0) for name in own}


def test_a_block_in_place_of_the_pooling_learns_at_the_classifiers_rate():
    found = rates("_perceiver", head_lr=0.01)
    at_head_rate = {name.partition(".")[0] for name, (peak, _) in found.items() if peak == 0.01}
    assert at_head_rate == {"global_pool", "fc"}


def test_a_folder_keeps_its_values_when_a_shipped_recipe_changes(tmp_path, photos):
    bp_zoo.train("cifar_resnet20", photos, tmp_path, recipe="digits", epochs=1)
    stored = read_json(tmp_path / "run.json")
    write_json(tmp_path / "run.json", stored | {"recipe": stored["recipe"] | {"lr": 0.123}})
    assert bp_zoo.train("cifar_resnet20", photos, tmp_path, recipe="Digits", epochs=1)["recipe"]["lr"] == 0.123


@given(st.integers(2, 12), st.integers(0, 40))
def test_reflection_is_numpys(length, pad):
    expected = np.pad(np.arange(length), pad, "reflect")
    assert reflected(np.arange(-pad, length + pad), length).tolist() == expected.tolist()


def test_each_image_is_mirrored_in_every_second_epoch_and_shifted_into_its_reflection(photos, recipe):
    source, sides = batches(photos, recipe, alternate_flips=True, padding_mode="reflect"), {}
    for step in range(16):
        [(pixels, _)] = source.micro_batches(step, [np.arange(8)])
        for crop, index in zip(pixels.numpy(), epoch_order(0, step // 4, 33)[step % 4 * 8 :][:8], strict=True):
            padded = np.pad(source.images.image(index), ((1, 1), (1, 1), (0, 0)), "reflect")
            moves = [(y, x, side) for y in range(3) for x in range(3) for side in (1, -1)]
            [side] = [side for y, x, side in moves if (padded[y : y + 12, x : x + 12][:, ::side] == crop).all()]
            sides.setdefault(index, set()).add(side * (-1) ** (step // 4))
    assert {frozenset(each) for each in sides.values()} == {frozenset([1]), frozenset([-1])}
