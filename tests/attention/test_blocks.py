import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from bp_zoo import ZooError
from bp_zoo.attention import BLOCKS, Site
from bp_zoo.attention.fca import spectrum
from bp_zoo.attention.options import block_label, parse_block
from bp_zoo.attention.pooling import global_max
from tests.attention import formulas
from tests.support import scramble

BP_CHOICES = {
    "pooling": ("binary", "avg", "max"),
    "gate_activation": ("sigmoid", "tanh", "relu"),
    "relu_position": ("between", "after"),
}
VARIANTS = [
    *((name, {}) for name in BLOCKS),
    *(("bp", dict(zip(BP_CHOICES, values, strict=True))) for values in itertools.product(*BP_CHOICES.values())),
    ("bp", {"expansion": 2}),
    ("se", {"bias": True}),
    ("cbam", {"bias": True, "reduction": 4}),
]
every_variant = pytest.mark.parametrize("name, options", VARIANTS, ids=[block_label(*v) for v in VARIANTS])
every_block = pytest.mark.parametrize("name", BLOCKS)
LAYOUTS = (torch.contiguous_format, torch.channels_last)


def build(name, channels=32, side=14, **options):
    return BLOCKS[name].layer.at(Site(channels, side), **options)


@every_variant
@given(height=st.integers(1, 17), width=st.integers(1, 17), layout=st.sampled_from(LAYOUTS))
def test_block_follows_its_formula(name, options, height, width, layout):
    block = scramble(build(name, **options).double()).eval()
    x = (torch.randn(2, 32, height, width, dtype=torch.float64) + 0.3).contiguous(memory_format=layout)
    weights = {key: value.numpy() for key, value in block.state_dict().items()}
    given_to_formula = options | {"grid": 14} if name == "fca" else options
    expected = [getattr(formulas, name)(weights, sample.numpy(), **given_to_formula) for sample in x]
    np.testing.assert_allclose(block(x).detach(), expected, rtol=1e-9, atol=1e-11)


@every_block
@pytest.mark.parametrize("layout", LAYOUTS)
def test_gradient_is_the_formulas(name, layout):
    block = scramble(build(name, 16).double()).eval()
    x = torch.randn(2, 16, 3, 2, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: block(x.contiguous(memory_format=layout)), x, fast_mode=True)


@every_block
@pytest.mark.parametrize("shape", [(2, 32, 1, 1), (3, 32, 5, 9), (1, 32, 4, 4)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("scale", [0, 1])
def test_finite_forward_and_backward(name, shape, dtype, scale):
    for block in (build(name).to(dtype), scramble(build(name)).to(dtype)):
        x = (scale * torch.randn(shape)).to(dtype).requires_grad_()
        y = block(x)
        y.sum().backward()
        assert y.dtype == dtype and y.shape == x.shape
        assert all(t.isfinite().all() for t in (y, x.grad, *(p.grad for p in block.parameters())))


@every_block
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_large_activations_under_mixed_precision_and_channels_last(name, dtype):
    block = scramble(build(name, side=56), spread=0.05).to(memory_format=torch.channels_last)
    x = (2000 + 1000 * torch.randn(4, 32, 56, 56)).contiguous(memory_format=torch.channels_last)
    half = x.to(dtype).requires_grad_()
    with torch.autocast("cpu", dtype):
        y = block(half)
    y.float().mean().backward()
    assert all(t.isfinite().all() for t in (y, half.grad, *(p.grad for p in block.parameters())))
    assert (y.float() - block(x)).abs().median() < 0.01 * x.abs().median()


@every_block
def test_every_parameter_gets_a_gradient(name):
    block = scramble(build(name))
    block(torch.randn(4, 32, 6, 6)).square().sum().backward()
    assert all(p.grad.abs().sum() > 0 for p in block.parameters())


@every_variant
def test_neutral_start_is_the_constant_that_it_claims(name, options):
    block = scramble(build(name, **options))
    gain, x = block.neutralise(), torch.randn(3, 32, 5, 5)
    for training in (True, False):
        torch.testing.assert_close(block.train(training)(x), gain * x, rtol=2e-7, atol=0)


@pytest.mark.parametrize("name", ["cbam", "bp"])
def test_the_maximum_is_a_maximum(name):
    block, gates = scramble(build(name)).eval(), []
    block.gate.register_forward_hook(lambda _, __, gate: gates.append(gate))
    flat = torch.ones(1, 32, 2, 2)
    block(flat)
    block(flat * torch.tensor([[4.0, 0], [0, 0]]))
    assert (gates[0] - gates[1]).abs().max() > 0.01


@pytest.mark.parametrize("layout", LAYOUTS)
def test_first_of_equal_maxima_takes_the_gradient(layout):
    x = torch.tensor([[0.0, 2], [2, 2]]).repeat(2, 3, 1, 1).contiguous(memory_format=layout).requires_grad_()
    global_max(x).sum().backward()
    assert x.grad.flatten(2).tolist() == [[[0, 1, 0, 0]] * 3] * 2


def test_fca_gives_the_authors_vector():
    x = (torch.arange(7.0)[:, None] + 2 * torch.arange(7.0)).expand(1, 16, 7, 7)
    expected = [63, -27.8449, 0, -0.7559, 0, -13.9225, 0, 0, -0.3780, 0, -1.4221, 0, 0, -2.8443, 0, 0]
    np.testing.assert_allclose(7 * spectrum(x, build("fca", 16, 7).frequencies, 7)[0], expected, atol=2e-4)


def test_eca_kernel_rule():
    assert [build("eca", c).conv.kernel_size[0] for c in (16, 64, 128, 1024, 2048)] == [3, 3, 5, 5, 7]


@pytest.mark.parametrize("name", ["se", "cbam", "fca"])
def test_reduced_width_is_never_under_four(name):
    assert [build(name, c).mlp.fc1.out_features for c in (16, 64, 128)] == [4, 4, 8]


@pytest.mark.parametrize("options", [{"expansion": 0}, {"expansion": 2.5}, {"pooling": "mean"}, {"relu_position": 1}])
def test_bad_option_is_refused_by_name(options):
    with pytest.raises(ZooError, match=next(iter(options))):
        build("bp", **options)


def test_typed_options():
    assert parse_block("BP: Pooling=AVG :expansion=8") == ("bp", {"pooling": "avg"})
    assert block_label(*parse_block("se:reduction=8:bias=True")) == "se:bias=true:reduction=8"
    for text, message in [("bp:avg", "key=value"), ("eca:bias=true", "no option bias"), ("sk2", "no block")]:
        with pytest.raises(ZooError, match=message):
            parse_block(text)
