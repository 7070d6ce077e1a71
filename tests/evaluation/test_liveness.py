import pytest
import timm
import torch
from torch import nn

import bp_zoo
from bp_zoo.attention import BLOCKS
from bp_zoo.attention.blocks.se import SqueezeExcitation
from bp_zoo.evaluation.liveness import constant_blocks, constant_in_words, measure_liveness
from bp_zoo.training.run_folder import RunFolder
from tests.support import TINY_RECIPE, scramble, write


def images(count=64):
    return torch.randn(count, 32, 5, 5) + torch.randn(count, 32, 1, 1)


def test_a_gates_variation_is_its_deviation_between_images_and_holding_it_gives_its_mean():
    model, x = nn.Sequential(scramble(SqueezeExcitation(32))), images()
    liveness = measure_liveness(model, x.split(24))
    gates = (model(x) / x)[:, :, 0, 0].detach()
    assert liveness.variation == {"0": pytest.approx(gates.std(0, correction=0).mean().item(), abs=1e-5)}
    with liveness.holding():
        torch.testing.assert_close(model(x), x * gates.mean(0)[:, None, None])
    torch.testing.assert_close(model(x), x * gates[:, :, None, None])


@pytest.mark.parametrize("name", [name for name, block in BLOCKS.items() if block.graftable])
def test_a_block_is_constant_at_its_neutral_start_and_varies_with_other_weights(name):
    model, x = nn.Sequential(BLOCKS[name].sample()), (torch.randn(64, 64, 7, 7) + torch.randn(64, 64, 1, 1)).relu()
    model[0].neutralise()
    liveness, before = measure_liveness(model, [x]), model(x)
    assert constant_blocks(liveness.variation) == ["0"]
    assert bool(constant_in_words(model, liveness.variation)) == model[0].sees_image
    with liveness.holding():
        torch.testing.assert_close(model(x), before, atol=1e-4, rtol=1e-4)
    scrambled = nn.Sequential(scramble(BLOCKS[name].sample()))
    torch.optim.swa_utils.update_bn([x], scrambled)  # or a one-channel ReLU may be off for every image
    assert liveness.variation["0"] < 1e-4
    assert (measure_liveness(scrambled, [x]).variation["0"] > 1e-4) == model[0].sees_image


@pytest.mark.parametrize("block", ["sk", "pma"])
def test_a_block_in_place_of_a_layer_is_measured_and_not_held(block):
    model = timm.create_model(f"cifar_resnet20_{block}", layers=(1, 1, 1))
    liveness = measure_liveness(model, [torch.randn(8, 3, 8, 8) + torch.randn(8, 3, 1, 1)])
    assert liveness.variation and not constant_blocks(liveness.variation) and not liveness.can_hold


def test_a_run_records_its_gates_and_says_when_weight_decay_has_killed_them(tmp_path, photos, cli):
    for name, decay in (("live", 0), ("dead", 4)):
        recipe = write(tmp_path / f"{name}.toml", f"{TINY_RECIPE}weight_decay = {decay}\ndecay_norms = false")
        error = cli(
            "train",
            "cifar_resnet20_eca",
            "--data",
            photos,
            "--recipe",
            recipe,
            "--out",
            tmp_path / name,
            "--epochs",
            30 if decay else 4,
        )[2]
        record = RunFolder(tmp_path / name).record()
        constant = constant_blocks(record["gates"]["variation"])
        assert len(record["gates"]["variation"]) == 9 and ("9 of 9 attention blocks ended constant" in error) == bool(
            decay
        )
        assert (len(constant) == 9 and record["gates"]["held_top1"] == record["top1"]) if decay else len(constant) < 9
    assert "gates" not in bp_zoo.train("cifar_resnet20", photos, tmp_path / "plain", recipe=recipe, epochs=1)
