"""The fast forms that the formulas, being in float64 and in evaluation, do not reach."""

import copy
from unittest import mock

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from bp_zoo.attention import BLOCKS, Site, layout, windows
from bp_zoo.attention.blocks.axial import AxisAttention
from bp_zoo.attention.layers import relative
from bp_zoo.attention.spatial import max_and_mean, scale_pixels
from tests.support import scramble

LAYOUTS = st.sampled_from([torch.contiguous_format, torch.channels_last])
SHAPES = st.tuples(st.integers(1, 3), st.sampled_from([1, 4, 16, 32]), st.integers(1, 5), st.integers(1, 5))


def whole(*shape):
    """Numbers so small that bf16 holds their sums exactly, with many equal maxima."""
    return torch.randint(-2, 3, shape).double()


def with_gradients(function, inputs, upstream):
    y = function(*inputs)
    return [t.double() for t in (y, *torch.autograd.grad(y, inputs, upstream.to(y.dtype)))]


@given(shape=SHAPES, layout=LAYOUTS)
def test_spatial_gates_in_bf16_are_exactly_the_plain_forms(shape, layout):
    x, gate = whole(*shape).to(memory_format=layout), whole(shape[0], 1, *shape[2:])
    for fast, plain, inputs in [
        (max_and_mean, lambda x: torch.stack([x.max(1)[0], x.mean(1)], 1), [x]),
        (scale_pixels, torch.mul, [x, gate]),
    ]:
        upstream = whole(*plain(*inputs).shape)
        found = with_gradients(fast, [t.bfloat16().requires_grad_() for t in inputs], upstream)
        expected = with_gradients(plain, [t.clone().requires_grad_() for t in inputs], upstream)
        torch.testing.assert_close(found, expected, rtol=0, atol=0)


def axis_with_every_logit_normalised(layer, x):
    q, k, v = layer.project(x).unflatten(1, (8, -1)).split(layer.sizes, 2)
    rq, rk, rv = relative(layer.offsets, x.shape[3]).permute(2, 0, 1)[:, None].split(layer.sizes)
    q, k, v = q[..., None], k[..., None, :], v[..., None, :]
    terms = torch.cat([(q * k).sum(2), (q * rq).sum(2), (k * rk).sum(2)], 1)
    weights = sum(layer.logit_norm(terms.flatten(3)).view_as(terms).chunk(3, 1)).softmax(4)[:, :, None]
    both = torch.cat([(weights * v).sum(5), (weights * rv).sum(5)], 1).flatten(1, 2)
    return sum(layer.output_norm(both).chunk(2, 1))


@settings(max_examples=8)
@given(channels=st.sampled_from([16, 48]), rows=st.integers(1, 4), length=st.integers(2, 7))
def test_axial_attention_trains_as_if_it_normalised_every_logit(channels, rows, length):
    layer, x = scramble(AxisAttention(8, channels, 4).double()), torch.randn(3, 8, rows, length).double()
    twin, upstream = copy.deepcopy(layer), torch.randn(3, channels, rows, length).double()
    outcomes = []
    for each, y in ((layer, layer(x)), (twin, axis_with_every_logit_normalised(twin, x))):
        gradients = torch.autograd.grad(y, [p for p in each.parameters() if p.requires_grad], upstream)
        outcomes.append([y, *gradients, each.logit_norm.running_mean, each.logit_norm.running_var])
    torch.testing.assert_close(*outcomes)


@settings(max_examples=10)
@given(width=st.sampled_from([2, 6]), rows=st.integers(1, 9), columns=st.integers(1, 9), samples=st.integers(1, 5))
def test_windowed_attention_in_pieces_has_autograds_gradients(width, rows, columns, samples):
    inputs = [torch.randn(3, width, samples, rows, columns, 8).double(), torch.randn(2, 7, width // 2).double()]
    inputs, upstream = [t.requires_grad_() for t in inputs], torch.randn(width, samples, rows, columns, 8)
    with mock.patch.object(layout, "CACHED_VALUES", 2 * 49 * rows * columns * 8):
        found = with_gradients(windows.attend, inputs, upstream)
    torch.testing.assert_close(found, with_gradients(lambda *t: windows.output_and_weights(*t)[0], inputs, upstream))


def test_windowed_attention_survives_logits_beyond_exps_range():
    features = torch.full((3, 2, 1, 4, 4, 8), 30.0)
    torch.testing.assert_close(windows.attend(features, torch.zeros(2, 7, 1)), features[2])


def test_split_attention_trains_as_timms_layer_does():
    block, x = scramble(BLOCKS["splat"].layer.at(Site(32, 6, 16, 2)).double()), torch.randn(3, 16, 6, 6).double()
    torch.testing.assert_close(block(x), block.layer(x))


@pytest.mark.parametrize("name", BLOCKS)
def test_a_channels_last_map_stays_so(name):
    """Otherwise the layers around the block work on mixed layouts, several times slower."""
    y = BLOCKS[name].sample()(torch.rand(2, 64, 7, 7).to(memory_format=torch.channels_last))
    assert y.stride(1) == 1
