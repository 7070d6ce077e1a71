import numpy as np
import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from timm.scheduler import CosineLRScheduler

from bp_zoo import ZooError
from bp_zoo.data.preprocess import EvalTransform, Pixels
from bp_zoo.data.sources import open_source
from bp_zoo.training.batches import Batches, crop_box, epoch_order, split_batch
from bp_zoo.training.optimizers import make_optimizers
from bp_zoo.training.recipe import RECIPES, load_recipe
from tests.support import TINY_RECIPE, write


def test_shipped_recipes_load_and_the_papers_follows_its_backbone():
    assert all(load_recipe(path.stem).epochs for path in RECIPES.iterdir())
    assert load_recipe("screening") == load_recipe("cifar-30", epochs=3)
    small, large = (load_recipe("paper-imagenet", backbone) for backbone in ("resnet18", "resnet50"))
    assert (small.lr, small.batch_size, large.lr, large.batch_size) == (0.1, 256, 0.05, 128)
    factors = [small.rate_factor(step, 100 * 7) for step in (0, 30 * 7 - 1, 30 * 7, 60 * 7, 90 * 7)]
    assert factors == pytest.approx([1, 1, 0.1, 0.01, 0.001])


def test_linear_and_cosine_schedules():
    assert [load_recipe("cifar-30").rate_factor(step, 10) for step in (0, 1, 2, 6, 9)] == [0.5, 1, 1, 0.5, 0.125]
    timms = CosineLRScheduler(torch.optim.SGD([torch.zeros(1)], lr=1), 195, warmup_t=5, warmup_prefix=True)
    ours = load_recipe("modern-imagenet")
    assert [ours.rate_factor(t, 200) for t in range(5, 200)] == pytest.approx(
        [timms._get_lr(t)[0] for t in range(5, 200)]
    )


@pytest.mark.parametrize(
    "line, message",
    [
        ("learning_rate = 1", "unknown key 'learning_rate'"),
        ("momentum = 1.5", "momentum = 1.5"),
        ("flip = 'no'", "flip = 'no'"),
        ("weight_decay = nan", "weight_decay = nan"),
        ("schedule = 'step'", "milestones"),
        ("[backbones.resnet50]\nlr = -1", r"backbones.resnet50\]: lr = -1"),
        ("[backbones.resnet5]\nlr = 1", "resnet5"),
        ("mixup = 0,2", "not TOML"),
    ],
)
def test_mistake_is_refused_by_name(tmp_path, line, message):
    with pytest.raises(ZooError, match=message):
        load_recipe(write(tmp_path / "mine.toml", TINY_RECIPE + line))


def test_srm_alone_is_exempt_from_weight_decay():
    model = timm.create_model("cifar_resnet20_srm")
    groups = make_optimizers(model, load_recipe("cifar-30"), "fp32")[0].param_groups
    exempt = {p for group in groups if not group["weight_decay"] for p in group["params"]}
    assert exempt == {p for name, p in model.named_parameters() if ".se." in name}


@given(st.integers(2, 300), st.integers(1, 8))
def test_micro_batches_cover_a_batch_once_and_keep_mixups_partners(half, parts):
    for batch in (2 * max(half, parts), 2 * max(half, parts) + 1):
        micro_batches = split_batch(batch, parts)
        assert sorted(np.concatenate(micro_batches)) == list(range(batch))
        assert all(
            len(micro_batch) > 1 and (micro_batch + micro_batch[::-1] == batch - 1).all()
            for micro_batch in micro_batches
        )


@given(st.integers(1, 500), st.integers(1, 500), st.integers(0, 99))
def test_crop_lies_within_the_image(width, height, seed):
    left, top, right, bottom = crop_box((width, height), 0.08, np.random.default_rng(seed).random(22))
    assert 0 <= left < right <= width and 0 <= top < bottom <= height


def batches(photos, recipe, seed=0, **overrides):
    transform, images = EvalTransform((3, 12, 12), "bilinear", 1.0, "center"), open_source(photos).read("train")
    recipe = load_recipe(recipe, **overrides)
    pixels = Pixels(images, transform, torch.device("cpu"), 1) if recipe.augment == "pad-crop" else None
    return Batches(images, recipe, transform, seed, pixels)


def test_pad_crop_shifts_and_flips_the_right_images(photos, recipe):
    source, seen = batches(photos, recipe), set()
    for step in range(24):
        [(pixels, labels)] = source.micro_batches(step, [np.arange(8)])
        indices = epoch_order(0, step // 4, 33)[step % 4 * 8 :][:8]
        assert labels.tolist() == source.images.labels[indices].tolist()
        for crop, index in zip(pixels.numpy(), indices, strict=True):
            padded = np.pad(source.images.image(index), ((1, 1), (1, 1), (0, 0)))
            moves = [(y, x, side) for y in range(3) for x in range(3) for side in (1, -1)]
            [move] = [(y, x, side) for y, x, side in moves if (padded[y : y + 12, x : x + 12][:, ::side] == crop).all()]
            seen.add(move)
    assert len(seen) == 18


@pytest.mark.parametrize("augment", ["pad-crop", "resized-crop"])
def test_a_batch_depends_on_the_seed_and_the_step_alone(photos, recipe, augment):
    def batch(seed, step, parts):
        positions = split_batch(8, parts)
        pixels = torch.cat(
            [p for p, _ in batches(photos, recipe, seed, augment=augment).micro_batches(step, positions)]
        )
        return pixels[np.argsort(np.concatenate(positions))]

    assert torch.equal(batch(0, 5, 1), batch(0, 5, 3))
    assert not torch.equal(batch(0, 5, 1), batch(1, 5, 1)) and not torch.equal(batch(0, 5, 1), batch(0, 1, 1))
