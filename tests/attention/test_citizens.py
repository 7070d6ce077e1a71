"""Every block, through what users do to models."""

import copy
import pickle
from functools import partial

import numpy as np
import pytest
import timm
import torch
import torch.distributed as dist
from timm.layers import freeze_batch_norm_2d
from torch import nn
from torch.export import Dim

import bp_zoo
from bp_zoo.attention import BLOCKS, Head
from bp_zoo.models.insertion import attention_blocks
from bp_zoo.models.names import load_model
from tests.support import scramble

every_block = pytest.mark.parametrize("name", BLOCKS)
X = torch.randn(3, 24, 9, 12, generator=torch.Generator().manual_seed(0))


def layer(name, channels=24, **options):
    return scramble(bp_zoo.create_block(name, channels, **options), 0.1)


def small(name, **kwargs):
    return timm.create_model(f"cifar_resnet20_{name}", layers=(1, 1, 1), zero_init_last=False, **kwargs)


def statistics(block):
    return {key: value.clone() for key, value in block.state_dict().items() if "running_" in key}


def seeded(block, x):
    torch.manual_seed(0)
    return block(x)


@every_block
@pytest.mark.parametrize("channels", [6, 24, 27, 40])
def test_a_layer_keeps_the_shape_at_any_width_and_trains_on_a_batch_of_one(name, channels):
    try:
        block = layer(name, channels)
    except bp_zoo.ZooError as error:
        assert channels % 2 and not BLOCKS[name].graftable and "halves" in str(error)
        return
    for shape in ((1, channels, 2, 2), (2, channels, 1, 1), (2, channels, 17, 5)):
        x = torch.randn(shape, requires_grad=True)
        y = block(x)
        y.square().sum().backward()
        assert y.shape == (shape[:2] if isinstance(block, Head) else shape) and x.grad.isfinite().all()


@every_block
def test_a_neutral_layer_is_the_identity_or_is_refused(name):
    if BLOCKS[name].graftable:
        torch.testing.assert_close(
            bp_zoo.create_block(name, 27, neutral=True).eval()(X[:, :1] + torch.zeros(27, 1, 1)),
            X[:, :1].expand(-1, 27, -1, -1),
        )
    else:
        with pytest.raises(bp_zoo.ZooError, match="no neutral start"):
            bp_zoo.create_block(name, 24, neutral=True)


@pytest.mark.parametrize("name", [name for name, block in BLOCKS.items() if block.placement.kind != "head"])
def test_as_timms_attn_layer(name):
    for attn_layer in (BLOCKS[name].layer, partial(bp_zoo.create_block, name)):
        model = timm.create_model(
            "cifar_resnet20", layers=(1, 1, 1), block_args={"attn_layer": attn_layer}, dtype=torch.float64
        )
        assert len(attention_blocks(model)) == 3 and model(X[:, :3].double()).isfinite().all()


@every_block
@pytest.mark.parametrize("is_pure", [True, False], ids=["half", "autocast"])
def test_fp16_is_finite_wherever_the_result_fits(name, is_pure):
    block = layer(name, 16).eval()
    for x in (30 + torch.randn(1, 16, 56, 56), 300 * torch.randn(2, 16, 8, 8)):
        with torch.no_grad():
            exact = block(x)
            with torch.autocast("cpu", torch.float16, enabled=not is_pure):
                y = (copy.deepcopy(block).half() if is_pure else block)(x.half())
        assert y[exact.abs() < 6e4].isfinite().all()
        assert (y - exact).abs().median() <= 0.05 * exact.abs().mean()


@every_block
def test_frozen_bn_holds_its_statistics(name):
    block = layer(name)
    before, expected = statistics(block), block.eval()(X)
    frozen = freeze_batch_norm_2d(block)
    torch.testing.assert_close(frozen(X), expected, rtol=1e-4, atol=1e-4)
    frozen.train()(X)
    torch.testing.assert_close(statistics(frozen), before, rtol=0, atol=0)


@every_block
def test_synchronised_bn_sees_every_batch_and_changes_nothing_in_one_process(name):
    block, seen = layer(name), set()
    converted = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(block))
    norms = {module for module in converted.modules() if isinstance(module, nn.SyncBatchNorm)}
    for norm in norms:
        norm.register_forward_hook(lambda norm, *_: seen.add(norm))
    torch.testing.assert_close(seeded(converted, X), seeded(block, X), rtol=1e-4, atol=1e-4)
    assert seen == norms and len(norms) * 2 == len(statistics(block))


@every_block
def test_bn_can_be_estimated_again(name):
    """From one batch, the estimate is that of a momentum of 1."""
    block = layer(name)
    other = copy.deepcopy(block)
    for module in other.modules():
        if hasattr(module, "momentum"):
            module.momentum = 1.0
    seeded(other, X)
    torch.manual_seed(0)
    torch.optim.swa_utils.update_bn([X], block)
    torch.testing.assert_close(statistics(block), statistics(other))


@pytest.fixture
def process_group():
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()


@every_block
def test_ddp_trains_with_everything_unfrozen(process_group, name):
    model = nn.parallel.DistributedDataParallel(small(name).requires_grad_(True))
    for _ in range(2):  # DDP finds a parameter without a gradient at the next step
        model(X[:, :3]).square().sum().backward()
    assert all(p.grad is not None and p.grad.isfinite().all() for p in model.parameters())


@every_block
def test_dilated_networks_keep_their_dilation(name):
    model = timm.create_model(f"resnet18_{name}", output_stride=8, layers=(1, 1, 1, 2), channels=(64, 16, 16, 16))
    assert model.forward_features(torch.randn(2, 3, 32, 32)).shape[2:] == (4, 4)
    if name in ("sk", "splat"):
        convolutions = [m for m in model.layer4[1].conv1.modules() if getattr(m, "kernel_size", None) == (3, 3)]
        assert {conv.dilation for conv in convolutions} == {(4, 4)}


@every_block
def test_copies_are_equal_and_independent_also_after_a_step(name):
    model = small(name)
    model(X[:, :3]).sum().backward()
    copies = [copy.deepcopy(model).eval(), pickle.loads(pickle.dumps(model)).eval()]
    expected = model.eval()(X[:, :3])
    scramble(model)
    assert all(torch.equal(each(X[:, :3]), expected) for each in copies)


@every_block
def test_saving_after_other_tools(tmp_path, name):
    model = scramble(small(name), 0.1).eval()
    model.fc = nn.Linear(64, 3)
    expected = model(X[:, :3])
    touched = freeze_batch_norm_2d(nn.SyncBatchNorm.convert_sync_batchnorm(model))
    bp_zoo.save_model(nn.DataParallel(timm.utils.ModelEmaV3(touched)), tmp_path)
    torch.testing.assert_close(load_model(tmp_path).eval()(X[:, :3]), expected)


@pytest.mark.slow
@every_block
def test_torch_export_and_onnx_with_free_batch_height_and_width(name):
    block = layer(name).eval()
    program = torch.export.export(block, (X,), dynamic_shapes=(dict.fromkeys((0, 2, 3), Dim.DYNAMIC),))
    inputs = [torch.randn(shape) for shape in ((1, 24, 20, 7), (4, 24, 4, 31), (2, 24, 14, 14))]
    with torch.no_grad():
        expected = [block(x) for x in inputs]
        torch.testing.assert_close([program.module()(x) for x in inputs], expected, rtol=1e-4, atol=1e-4)
    onnxruntime = pytest.importorskip("onnxruntime")
    session = onnxruntime.InferenceSession(torch.onnx.export(program, verbose=False).model_proto.SerializeToString())
    for x, y in zip(inputs, expected, strict=True):
        [found] = session.run(None, {session.get_inputs()[0].name: x.numpy()})
        np.testing.assert_allclose(found, y, rtol=1e-3, atol=1e-3)


@pytest.mark.slow
@every_block
def test_compiled_training_agrees_with_eager(name):
    torch.compiler.reset()
    block, results = layer(name), []
    compiled = torch.compile(copy.deepcopy(block), fullgraph=True, options={"fallback_random": True})
    for each in (block, compiled):
        x = X.clone().requires_grad_()
        y = seeded(each, x)
        results.append([y, *torch.autograd.grad(y.square().mean(), x)])
    torch.testing.assert_close(*results, rtol=2e-3, atol=2e-4)
