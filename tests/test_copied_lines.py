"""Every line that the committed page or a card offers for copying runs."""

import html
import re
import shlex
import tomllib

import pytest
import timm
import torch
from safetensors.torch import save

from bp_zoo.schema.index import read_index
from bp_zoo.schema.recipe import Recipe
from tests.support import ROOT, picture, snippets

PAGE = (ROOT / "leaderboard" / "index.html").read_text(encoding="utf-8")
CARDS = {path.stem: path.read_text(encoding="utf-8") for path in sorted((ROOT / "model_cards").iterdir())}


def offered(pattern, text):
    found = sorted({html.unescape(line) for line in re.findall(pattern, text, re.MULTILINE)})
    assert found
    return found


@pytest.fixture
def backbones(hub):
    """Serve untrained stand-ins for those of timm's ResNets that a text loads."""

    def serve(text):
        for backbone in set(re.findall(r'[" ](resnet\d+)\w*\.\w*a1_in1k', text)):
            hub.add(f"timm/{backbone}.a1_in1k", {"model.safetensors": save(timm.create_model(backbone).state_dict())})

    return serve


@pytest.mark.slow
@pytest.mark.parametrize("line", offered(r'data-copy="([^"]*)"', PAGE))
def test_a_line_of_the_page_gives_a_network_or_a_layer_that_runs(backbones, line):
    backbones(line)
    exec(line, made := {})
    network, channels = (made["model"], 3) if "model" in made else (made["layer"], 64)
    assert network.eval()(torch.randn(2, channels, 32, 32)).isfinite().all()
    assert "model" not in made or ("pretrained=True" in line) != ("# untrained" in line)


@pytest.mark.slow
@pytest.mark.parametrize("name", CARDS)
def test_a_cards_python_runs_and_its_recipe_is_the_runs(backbones, tmp_path, monkeypatch, capsys, name):
    backbones(code := snippets(CARDS[name]))
    monkeypatch.chdir(tmp_path)
    picture(0, 0, (60, 40)).save("photo.jpg")
    exec(code, {})
    assert (printed := capsys.readouterr().out) and "False" not in printed.splitlines()
    if not name.endswith(".graft"):
        [recipe] = re.findall(r"```toml\n(.*?)```", CARDS[name], re.DOTALL)
        assert Recipe(**tomllib.loads(recipe)) == Recipe(**read_index()[name]["run"]["recipe"])


@pytest.mark.slow
@pytest.mark.parametrize(
    "command", offered(r"(?:<code>|^    )(bp-zoo train [^<\n]*)", "\n".join([PAGE, *CARDS.values()]))
)
def test_a_training_command_runs_for_an_epoch_on_a_few_images(cli, backbones, photos, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    backbones(command)
    code, out, error = cli(*shlex.split(command)[1:], "--data", photos, "--epochs", 1)  # the last of a flag counts
    assert code == 0 and out.startswith("top-1"), error
