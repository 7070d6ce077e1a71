import itertools

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from torch.distributions import LogNormal, kl_divergence

from bp_zoo import ZooError
from bp_zoo.attention import BLOCKS, PAPER_BLOCKS, Site
from bp_zoo.attention.blocks.fca import spectrum
from bp_zoo.attention.bp_poolings import POOLINGS
from bp_zoo.attention.options import parse_block
from bp_zoo.attention.pooling import global_max
from bp_zoo.schema.model import block_label
from tests.attention import formulas, formulas_popular, formulas_survey
from tests.support import scramble

FORMULAS = vars(formulas) | vars(formulas_popular) | vars(formulas_survey)
BP_CHOICES = {
    "pooling": ("binary", "avg", "max"),
    "gate_activation": ("sigmoid", "tanh", "relu"),
    "relu_position": ("between", "after"),
}
EXTRA_POOLINGS = ("mixed", "stochastic", "power", "lip", "soft")
VARIANTS = [
    *((name, {}) for name in BLOCKS),
    *(("bp", dict(zip(BP_CHOICES, values, strict=True))) for values in itertools.product(*BP_CHOICES.values())),
    *(("bp", {"pooling": pooling}) for pooling in EXTRA_POOLINGS),
    *(("bp_lite", {"form": form}) for form in ("narrow", "grouped", "low-rank")),
    ("ge", {"form": "theta"}),
    ("sge", {"groups": 4}),
    ("shuffle", {"groups": 4}),
    ("eca", {"kernel": 7}),
    ("bp", {"expansion": 2}),
    ("se", {"bias": True}),
    ("se", {"pooling": "binary"}),
    ("cbam", {"bias": True, "reduction": 4}),
]
every_variant = pytest.mark.parametrize("name, options", VARIANTS, ids=[block_label(*v) for v in VARIANTS])
every_block = pytest.mark.parametrize("name", BLOCKS)
LAYOUTS = (torch.contiguous_format, torch.channels_last)


def build(name, channels=32, side=formulas.SIDE, stride=formulas.STRIDE, **options):
    return BLOCKS[name].layer.at(Site(channels, side, channels, stride, signed=False), **options)


def learnable(block):
    return [parameter for parameter in block.parameters() if parameter.requires_grad]


@every_variant
@settings(max_examples=5)
@example(height=16, width=15, layout=torch.channels_last)
@given(height=st.integers(1, 17), width=st.integers(1, 17), layout=st.sampled_from(LAYOUTS))
def test_block_follows_its_formula(name, options, height, width, layout):
    """Sample by sample, so this also shows that evaluation is deterministic and ignores the rest of the batch."""
    block = scramble(build(name, **options).double()).eval()
    x = (torch.randn(2, 32, height, width, dtype=torch.float64) + 0.3).contiguous(memory_format=layout)
    weights = {key: value.numpy() for key, value in block.state_dict().items()}
    expected = [FORMULAS[name](weights, sample.numpy(), **options) for sample in x]
    np.testing.assert_allclose(block(x).detach(), expected, rtol=1e-8, atol=1e-9)


@pytest.mark.parametrize("name", [name for name in BLOCKS if name != "ema"])  # whose rounds carry no gradient
@pytest.mark.parametrize("layout", LAYOUTS)
def test_gradient_is_the_formulas(name, layout):
    block = scramble(build(name, 16).double()).eval()
    x = torch.randn(2, 16, 3, 2, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: block(x.contiguous(memory_format=layout)), x, fast_mode=True)


@every_variant
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_finite_forward_and_backward(name, options, dtype):
    shapes = [(2, 32, 1, 1), (3, 32, 5, 9), (1, 32, 4, 4)]
    blocks = [build(name, stride=1, **options), scramble(build(name, stride=1, **options), 0.1)]
    for shape, block, scale in itertools.product(shapes, blocks, (0, 1)):
        x = (scale * torch.randn(shape)).to(dtype).requires_grad_()
        y = block.to(dtype)(x)
        y.sum().backward()
        assert y.dtype == dtype and y.isfinite().all()
        if scale or dtype != torch.float16:  # on a blank map, stacked BNs raise true gradients beyond fp16's range
            assert all(t.isfinite().all() for t in (x.grad, *(p.grad for p in learnable(block))))
        block.zero_grad()


@pytest.mark.parametrize("name", PAPER_BLOCKS)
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


WITHOUT_GRADIENT = {  # docs/blocks.md says why
    "axial": {"down.logit_norm.bias", "across.logit_norm.bias"},
    "nl": {"phi.bias"},
    "a2": {"b.bias"},
    "pma": {"key.bias"},
    "slot": {"slot_norm.bias"},
    **{name: {"project.key.bias"} for name in ("dual", "cc", "ea")},
}


@every_variant
def test_every_parameter_gets_a_gradient(name, options):
    """In training or, for a bias that BN cancels there, in evaluation. In float64, so that rounding is no gradient."""
    block = scramble(build(name, **options).double(), 0.1)
    x = torch.randn(8, 32, 6, 6, dtype=torch.float64, requires_grad=True)
    for norm in (module for module in block.modules() if getattr(module, "num_features", 0) == 1):
        norm.bias.data += 1  # so that a lone channel's ReLU is not off everywhere
    for training in (True, False):
        block.train(training)(x).square().sum().backward()
    stuck = {key for key, p in block.named_parameters() if p.grad is None or p.grad.abs().max() < 1e-10}
    assert stuck == WITHOUT_GRADIENT.get(name, set())


@every_variant
def test_neutral_start_is_the_constant_that_it_claims_or_is_refused(name, options):
    block, x = scramble(build(name, **options)), torch.rand(3, 32, 5, 5)
    if not BLOCKS[name].graftable:
        with pytest.raises(ZooError, match="no neutral start"):
            block.neutralise()
        return
    gain = block.neutralise()
    for training in (False, name not in ("adl", "ua")):
        torch.testing.assert_close(block.train(training)(x), gain * x, rtol=3e-7, atol=0)


def test_random_poolings_and_dropout_in_training():
    x = torch.tensor([-4.0, 1, 3, 0]).view(1, 1, 2, 2).expand(40, 100, 2, 2)
    for pooling, shares in {"mixed": {0: 0.5, 3: 0.5}, "stochastic": {1: 0.25, 3: 0.75}}.items():
        drawn = POOLINGS[pooling](100)(x)
        assert {value: (drawn == value).float().mean() for value in shares} == pytest.approx(shares, abs=0.03)
    outputs = [build("adl")(x[:1, :2])[0, 0].flatten() for _ in range(400)]
    dropped = sum(y.tolist() == [-4, 1, 0, 0] for y in outputs)
    gated = sum(torch.allclose(y, (x * x.sigmoid())[0, 0].flatten()) for y in outputs)
    assert dropped + gated == 400 and 270 < dropped < 330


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


def test_the_authors_starts():
    x = torch.randn(2, 32, 6, 6)
    for name, gain in {"gc": 1, "gct": 1, "sge": torch.tensor(1.0).sigmoid()}.items():
        torch.testing.assert_close(build(name)(x), gain * x)
    torch.testing.assert_close(build("shuffle")(x), torch.tensor(1.0).sigmoid() * torch.channel_shuffle(x, 2))
    triplet = build("triplet")
    assert [each[1].weight.item() for each in triplet.children()] == [0, 1, 1]
    for conv, fan in [(build("ema", 256).project, 256), (build("lsk", 256).far, 49), (build("psa", 256).key, 256)]:
        assert conv.weight.std().item() == pytest.approx((2 / fan) ** 0.5, rel=0.05)


def test_one_cluster_is_dense_attention():
    query, key, value = torch.randn(3, 2, 30, 16)
    expected = torch.nn.functional.scaled_dot_product_attention(query, key, value)
    torch.testing.assert_close(build("smyrf").attend(query, key, value), expected)


@pytest.mark.parametrize("name", ["bayes", "ua", "rfa"])
def test_noise_is_drawn_in_training_only(name):
    block, x = scramble(build(name)), torch.randn(2, 32, 4, 4)
    assert not torch.equal(block(x), block(x)) and torch.equal(block.eval()(x), block(x))


def test_bayes_pays_its_divergence_from_the_prior():
    block, (query, key, value) = build("bayes"), torch.randn(3, 2, 9, 16)
    block.attend(query, key, value)
    posterior, prior = (LogNormal(p.log() - 0.5, 1) for p in ((query @ key.mT / 4).softmax(2), torch.tensor(1 / 9)))
    torch.testing.assert_close(block.auxiliary_loss(None), 0.01 * kl_divergence(posterior, prior).mean((1, 2)).sum())
