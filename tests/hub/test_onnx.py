import json

import numpy as np
import pytest
import timm
import torch

import bp_zoo
from bp_zoo.attention import PAPER_BLOCKS
from tests.support import scramble

onnxruntime = pytest.importorskip("onnxruntime", reason="it has no build for Python 3.15")


def saved(folder, block):
    model = scramble(timm.create_model(f"cifar_resnet20_{block}", layers=(1, 1, 1), num_classes=2), 0.1).eval()
    return model, bp_zoo.save_model(model, folder, ["cat", "dog"])


@pytest.mark.parametrize("block", [*PAPER_BLOCKS, "nl", "adl", "mhsa"])
def test_export_takes_any_batch_at_the_named_size(tmp_path, cli, block):
    model, folder = saved(tmp_path, block)
    assert cli("export", folder, "--onnx", tmp_path / "m.onnx", "--size", "21x34")[0] == 0
    session, x = onnxruntime.InferenceSession(tmp_path / "m.onnx"), torch.randn(5, 3, 21, 34)
    np.testing.assert_allclose(session.run(None, {"images": x.numpy()})[0], model(x).detach(), atol=1e-4)
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == ["cat", "dog"]
    assert b"site-packages" not in (tmp_path / "m.onnx").read_bytes()


def test_export_that_disagrees_is_not_written(tmp_path, monkeypatch):
    monkeypatch.setattr(onnxruntime.InferenceSession, "run", lambda self, _, x: [np.full((len(x["images"]), 2), 9.0)])
    with pytest.raises(bp_zoo.ZooError, match="differ"):
        bp_zoo.export_onnx(saved(tmp_path, "se")[1], tmp_path / "m.onnx")
    assert not (tmp_path / "m.onnx").exists()
