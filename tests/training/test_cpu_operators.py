import pytest
import timm
import torch
from accelerate import Accelerator
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from torch import nn

from bp_zoo.training.cpu_operators import cpu_operators
from bp_zoo.training.learner import Learner
from bp_zoo.training.recipe import load_recipe


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


def output_and_gradients(conv, x):
    x = x.to(conv.weight.dtype).contiguous(memory_format=torch.channels_last).requires_grad_()
    y = conv(x)
    slope = torch.randn(y.shape, generator=torch.Generator().manual_seed(0))
    return y, *torch.autograd.grad(y, [x, *conv.parameters()], slope.to(y.dtype))


@settings(max_examples=200)
@given(pairs(1, 3), pairs(1, 7), pairs(1, 2), pairs(0, 3), pairs(1, 2), st.sampled_from([1, 2]), st.booleans())
def test_any_convolution_keeps_its_output_and_gradients(sides, kernel, stride, padding, dilation, groups, bias):
    assume(all(s + 2 * p > d * (k - 1) for s, p, d, k in zip(sides, padding, dilation, kernel, strict=True)))
    conv = nn.Conv2d(4, 6, kernel, stride, padding, dilation, groups, bias, dtype=torch.float64)
    x = torch.randn(3, 4, *sides)
    with cpu_operators():
        found = output_and_gradients(conv, x)
    torch.testing.assert_close(found, output_and_gradients(conv, x))


@pytest.mark.parametrize("groups", [1, 4])
@pytest.mark.parametrize("sides", [(1, 1), (2, 2), (5, 1), (1, 5), (3, 3)])
@pytest.mark.parametrize("kernel, stride, padding", [(3, 2, 1), (3, 1, 1), (7, 1, 3), (7, 1, "same"), (1, 2, 0)])
def test_bf16_gradients_are_right_on_tiny_maps(kernel, stride, padding, sides, groups):
    conv, x = nn.Conv2d(64, 64, kernel, stride, padding, groups=groups), torch.randn(8, 64, *sides)
    conv.to(memory_format=torch.channels_last)
    with torch.autocast("cpu", torch.bfloat16), cpu_operators():
        found = output_and_gradients(conv, x)
    assert found[0].dtype == torch.bfloat16
    for ours, exact in zip(found, output_and_gradients(conv.double(), x), strict=True):
        assert (ours - exact).norm() < 0.02 * exact.norm()


@pytest.mark.parametrize("channels", [3, 4, 12])
def test_a_narrow_strided_shortcut_has_right_gradients(channels):
    conv, x = nn.Conv2d(channels, 8, 1, 2).to(memory_format=torch.channels_last), torch.randn(32, channels, 15, 16)
    with cpu_operators():
        found = output_and_gradients(conv, x)
    torch.testing.assert_close(found, output_and_gradients(conv.double(), x), check_dtype=False, atol=1e-3, rtol=1e-3)


def test_the_trainer_does_not_convolve_maps_that_a_kernel_covers():
    learner = Learner(
        timm.create_model("resnet10t", num_classes=2),
        load_recipe("cifar-30"),
        0,
        Accelerator(cpu=True),
        torch.device("cpu"),
        "bf16",
    )
    nodes = {}
    for stage in ("layer2", "layer3"):
        conv = learner.model.get_submodule(f"{stage}.0.conv2")
        conv.register_forward_hook(lambda _, __, y: nodes.update({y.shape[-1]: y.grad_fn.name()}))
    learner.step(0, 1, [(torch.randint(256, (4, 32, 32, 3), dtype=torch.uint8), torch.arange(4) % 2)], 4)
    assert "Convolution" in nodes[4] and "Convolution" not in nodes[2]


@pytest.mark.parametrize("norm", [nn.LayerNorm(16), timm.layers.LayerNorm2d(16), nn.GroupNorm(4, 16)], ids=repr)
def test_bf16_gradients_of_norms_keep_every_row(norm):
    x = torch.randn(64, 16, 16, 16).bfloat16().contiguous(memory_format=torch.channels_last)
    with torch.autocast("cpu", torch.bfloat16), cpu_operators():
        y = norm(x)
    found = torch.autograd.grad(y, [norm.weight, norm.bias], x + 1)
    exact = torch.autograd.grad(norm(x.float()), [norm.weight, norm.bias], (x + 1).float())
    torch.testing.assert_close(found, exact, rtol=0.01, atol=0)
