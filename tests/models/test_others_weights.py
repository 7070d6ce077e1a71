"""ImageNet weights that others trained: timm's own, and checkpoints in the layouts of the blocks' authors."""

import logging
import re
from pathlib import Path

import pytest
import timm
import torch
from safetensors.torch import save

import bp_zoo
from bp_zoo import ZooError
from bp_zoo.models.insertion import attention_blocks
from bp_zoo.models.loading import attention_is_untrained
from bp_zoo.models.names import load_model
from bp_zoo.models.timm_weights import TIMM_BACKBONES, timm_cfgs
from tests.attention.formulas import dct_filters
from tests.support import scramble

X = torch.randn(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))
PAIRS = [(backbone, block) for block, backbones in TIMM_BACKBONES.items() for backbone in backbones]


@pytest.mark.parametrize(
    "backbone, block",
    [pytest.param(*pair, marks=[] if pair[0] in ("resnet50", "resnet26t") else pytest.mark.slow) for pair in PAIRS],
)
def test_timms_trained_attention_is_the_default_and_gives_timms_logits(hub, backbone, block):
    theirs = scramble(timm.create_model(block + backbone), 0.02).eval()
    tag, cfg = next(iter(timm_cfgs(backbone, block).items()))
    hub.add(cfg.hf_hub_id, {"model.safetensors": save(theirs.state_dict())})
    ours = timm.create_model(f"{backbone}_{block}", pretrained=True).eval()
    assert ours.pretrained_cfg["tag"] == tag == theirs.pretrained_cfg["tag"] and not attention_is_untrained(ours)
    torch.testing.assert_close(ours(X), theirs(X), rtol=1e-4, atol=1e-4)


def test_a_graft_serves_other_options_and_says_once_that_it_is_untrained(hub, caplog):
    hub.add("timm/resnet50.a1_in1k", {"model.safetensors": save(timm.create_model("resnet50").state_dict())})
    with caplog.at_level(logging.WARNING, "bp_zoo"):
        assert attention_is_untrained(timm.create_model("resnet50_se", pretrained=True, reduction=8))
        timm.create_model("cifar_resnet20_se", pretrained=True)
    [record] = [each for each in caplog.records if each.name == "bp_zoo"]
    assert "resnet50_se is a graft: its attention is untrained" in record.getMessage()


# From our keys to those that the authors' networks have.
AUTHORS = {
    "resnet18_cbam": {
        r"se\.mlp\.fc1": "cbam.ChannelGate.mlp.1",
        r"se\.mlp\.fc2": "cbam.ChannelGate.mlp.3",
        r"se\.conv": "cbam.SpatialGate.spatial.conv",
        r"se\.norm": "cbam.SpatialGate.spatial.bn",
    },
    "resnet18_bam": {
        r"layer(\d)\.1_attention": r"bam\1",
        r"channel\.0": "channel_att.gate_c.gate_c_fc_0",
        r"channel\.1": "channel_att.gate_c.gate_c_bn_1",
        r"channel\.3": "channel_att.gate_c.gate_c_fc_final",
        r"spatial\.3": "spatial_att.gate_s.gate_s_conv_final",
        **{
            rf"spatial\.{index}\.{part}": f"spatial_att.gate_s.gate_s_{kind}_{name}"
            for index, name in enumerate(("reduce0", "di_0", "di_1"))
            for part, kind in enumerate(("conv", "bn"))
        },
    },
    "resnet18_eca": {r"\.se\.": ".eca."},
    "resnet34_fca": {
        r"se\.mlp\.fc1": "att.fc.0",
        r"se\.mlp\.fc2": "att.fc.2",
        r"se\.frequencies": "att.dct_layer.weight",
    },
    "resnet50_sk": {
        r"conv2\.ordinary\.0": "conv2",
        r"conv2\.ordinary\.1": "bn2",
        r"conv2\.grouped\.0": "conv2g",
        r"conv2\.grouped\.1": "bn2g",
        r"conv2\.fc": "conv_fc",
        r"conv2\.norm": "bn_fc1",
    },
}


def as_the_authors_save(name):
    options = {"resnet18_cbam": {"bias": True}, "resnet18_eca": {"kernel": [3, 5, 7, 7]}}.get(name, {})
    model, weights = scramble(timm.create_model(name, **options), 0.05).eval(), {}
    for key, tensor in model.state_dict().items():
        if key.endswith("frequencies"):
            site = attention_blocks(model)[key.removesuffix(".frequencies")].site
            tensor = torch.tensor(dct_filters(site.channels, site.side)).float()
        for ours, theirs in AUTHORS[name].items():
            key = re.sub(ours, theirs, key)
        if "num_batches" not in key:
            weights[f"module.{key}"] = tensor[..., None, None] if "conv_fc" in key else tensor
    return model, weights


@pytest.mark.parametrize("name", AUTHORS)
def test_an_authors_checkpoint_is_imported(cli, tmp_path, name):
    model, weights = as_the_authors_save(name)
    torch.save({"epoch": 100, "state_dict": weights}, tmp_path / "best.pth.tar")
    code, out, _ = cli("import", tmp_path / "best.pth.tar", "--out", tmp_path / "out")
    assert code == 0 and name in out
    imported = load_model(tmp_path / "out").eval()
    assert torch.equal(imported(X), model(X)) and imported.pretrained_cfg["interpolation"] == "bilinear"


class Trap:
    def __init__(self, file):
        self.file = file

    def __reduce__(self):
        return Path.touch, (self.file,)


def test_a_checkpoint_that_does_not_fit_or_would_run_code_is_refused(tmp_path):
    _, weights = as_the_authors_save("resnet18_eca")
    cases = {
        "keys left over: extra": weights | {"module.extra": torch.zeros(1)},
        "keys missing: bn1.bias": {key: value for key, value in weights.items() if key != "module.bn1.bias"},
        "other shapes: conv1": weights | {"module.conv1.weight": torch.zeros(64, 3, 3, 3)},
        "no ResNet in the layout": timm.create_model("resnet18").state_dict(),
        "could run code": {"state_dict": weights, "trap": Trap(tmp_path / "ran")},
    }
    for message, content in cases.items():
        torch.save(content, tmp_path / "file.pth")
        with pytest.raises(ZooError, match=message):
            bp_zoo.import_checkpoint(tmp_path / "file.pth", tmp_path / "out")
    assert [file.name for file in tmp_path.iterdir()] == ["file.pth"]
