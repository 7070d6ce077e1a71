import pytest
import timm
import torch
import torch.nn.functional as F
from accelerate import Accelerator
from hypothesis import given, settings
from hypothesis import strategies as st

import bp_zoo
from bp_zoo.evaluation.classifier import Classifier
from bp_zoo.training.learner import Learner
from bp_zoo.training.recipe import load_recipe
from bp_zoo.utils import winograd
from bp_zoo.utils.winograd import Winograd

LAYOUTS = [torch.contiguous_format, torch.channels_last]


@pytest.fixture
def calls(monkeypatch):
    """The shapes of the weights that take the fast way, on whichever processor runs the tests."""
    shapes, apply = [], Winograd.apply
    monkeypatch.setattr(winograd, "suits_the_processor", lambda: True)
    monkeypatch.setattr(Winograd, "apply", lambda x, weight: shapes.append(weight.shape) or apply(x, weight))
    return shapes


def direct(x, weight):
    return F.conv2d(x, weight, padding=1)


def output_and_gradients(convolve, *inputs):
    inputs = [each.detach().requires_grad_() for each in inputs]
    y = convolve(*inputs)
    slope = torch.randn(y.shape, generator=torch.Generator().manual_seed(0))
    return y, *torch.autograd.grad(y, inputs, slope.to(y.dtype))


@settings(max_examples=100)
@given(*[st.integers(1, 5)] * 3, *[st.integers(1, 17)] * 2, st.sampled_from(LAYOUTS), st.sampled_from([1, 2**17]))
def test_it_is_a_convolution_at_any_size(images, inputs, outputs, height, width, layout, chunk):
    x = torch.randn(images, inputs, height, width, dtype=torch.float64).contiguous(memory_format=layout)
    weight = torch.randn(outputs, inputs, 3, 3, dtype=torch.float64).contiguous(memory_format=layout)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(winograd, "CHUNK", chunk)
        found = output_and_gradients(Winograd.apply, x, weight)
    torch.testing.assert_close(found, output_and_gradients(direct, x, weight))


def test_fp32_errs_by_a_few_parts_in_a_million():
    x, weight = torch.randn(8, 128, 14, 14).relu(), torch.randn(64, 128, 3, 3)
    exact = output_and_gradients(direct, x.double(), weight.double())
    for ours, right in zip(output_and_gradients(Winograd.apply, x, weight), exact, strict=True):
        assert (ours - right).norm() < 3e-6 * right.norm()


def test_its_gradients_have_gradients():
    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in [(1, 2, 5, 3), (3, 2, 3, 3)]]
    assert torch.autograd.gradgradcheck(Winograd.apply, inputs)


def test_a_non_finite_image_spoils_no_other():
    x, weight = torch.randn(3, 4, 7, 7), torch.randn(4, 4, 3, 3)
    x[1] = torch.nan
    torch.testing.assert_close(Winograd.apply(x, weight)[::2], direct(x[::2], weight), atol=1e-4, rtol=0)


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
@pytest.mark.parametrize("change", [{}, {"stride": 2}, {"padding": 0}, {"padding": (1, 2)}, {"dilation": 2}], ids=str)
def test_the_stand_in_has_torchs_output_and_layout(calls, change, layout):
    x = torch.randn(8, 64, 8, 8).contiguous(memory_format=layout)
    arguments, options = (x, torch.randn(96, 64, 3, 3) / 24, torch.randn(96)), {"padding": 1} | change
    found, right = winograd.conv2d(*arguments, **options), F.conv2d(*arguments, **options)
    torch.testing.assert_close(found, right, atol=1e-4, rtol=0, check_stride=True)
    assert len(calls) == (not change)


def test_half_precision_is_left_to_torch(calls):
    with torch.autocast("cpu", torch.bfloat16):
        y = winograd.conv2d(torch.randn(8, 64, 8, 8), torch.randn(64, 64, 3, 3), padding=1)
    assert y.dtype == torch.bfloat16 and not calls


def test_scoring_and_then_training_use_it(calls, tmp_path):
    model = timm.create_model("cifar_resnet20", layers=(1, 1, 1), zero_init_last=False)
    pixels = torch.randint(256, (8, 32, 32, 3), dtype=torch.uint8)
    classifier = Classifier(bp_zoo.save_model(model, tmp_path / "model"))
    torch.testing.assert_close(classifier(pixels), classifier.model(classifier.preprocessing.normalise(pixels)))
    assert calls == [(64, 64, 3, 3)]
    learner = Learner(model, load_recipe("cifar-30"), 0, Accelerator(cpu=True), torch.device("cpu"), "fp32")
    learner.step(0, 1, [(pixels, torch.arange(8))], 8)
    assert len(calls) == 2
