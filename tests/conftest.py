"""Every test runs on the CPU, with empty caches, and with a stand-in on the loopback address in place of the Hub."""

import atexit
import os
import shutil
import tempfile

from tests.stand_in import StandIn

HUB = StandIn()
HOME = tempfile.mkdtemp(prefix="bp-zoo-tests-")
atexit.register(shutil.rmtree, HOME, ignore_errors=True)
for name in [name for name in os.environ if name.startswith(("HF_", "BP_ZOO_", "HUGGING"))]:
    del os.environ[name]
os.environ.update(  # before huggingface_hub and torch are imported
    HF_ENDPOINT=HUB.url,
    HF_HOME=HOME,
    HF_HUB_DISABLE_XET="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    BP_ZOO_INDEX=f"{HOME}/index",
    NO_PROXY="127.0.0.1",
    CUDA_VISIBLE_DEVICES="",
    OMP_NUM_THREADS="1",
)

import pytest  # noqa: E402
import torch  # noqa: E402
from hypothesis import HealthCheck, settings  # noqa: E402

import bp_zoo  # noqa: E402
from bp_zoo.cli import main  # noqa: E402
from tests.support import TINY_RECIPE, class_folders, write  # noqa: E402

settings.register_profile(
    "quick", max_examples=12, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def hub():
    HUB.reset()
    yield HUB
    HUB.reset()


@pytest.fixture
def cli(capsys):
    """Run `bp-zoo` in this process, and return its exit code, its output and its error output."""

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main([str(argument) for argument in arguments])
        return ended.value.code, *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """33 training images, which leave one over in batches of 8, and 11 to score."""
    root = tmp_path_factory.mktemp("data") / "photos"
    class_folders(root / "train", count=11)
    class_folders(root / "val", count=4, first=50)
    (root / "val" / "a" / "0_50.png").unlink()
    return root


@pytest.fixture(scope="session")
def recipe(tmp_path_factory):
    return write(tmp_path_factory.mktemp("recipes") / "tiny.toml", TINY_RECIPE)


@pytest.fixture(scope="session")
def finished_run(tmp_path_factory, photos, recipe):
    """A run that tests may read but not change."""
    out = tmp_path_factory.mktemp("runs") / "run"
    bp_zoo.train("cifar_resnet20_bp", photos, out, recipe=recipe, epochs=6, options={"expansion": 2})
    return out


@pytest.fixture
def index(tmp_path, monkeypatch):
    """An empty folder for new index entries, here and in child processes."""
    monkeypatch.setenv("BP_ZOO_INDEX", str(tmp_path / "index"))
    return tmp_path / "index"
