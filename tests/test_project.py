"""The committed files agree with the records, and the docs' Python runs."""

import ast
import re
import shutil
from importlib import import_module
from pathlib import Path

import pytest
import timm
import torch
from huggingface_hub import ModelCard
from safetensors.torch import save

import bp_zoo
from bp_zoo.analysis.boards import make_boards
from bp_zoo.analysis.records import Records
from bp_zoo.attention import PAPER_BLOCKS
from bp_zoo.leaderboard.project import project_files
from bp_zoo.schema.index import SHIPPED, read_index
from bp_zoo.schema.model import PLAIN, architecture
from bp_zoo.utils.files import sha256
from tests.support import ROOT, picture, python, snippets, write

CARDS = sorted((ROOT / "model_cards").iterdir())
SHIPPED_NAMES = sorted(file.stem for file in SHIPPED.glob("*.safetensors"))


def test_no_generated_file_is_stale(tmp_path):
    """`bp-zoo leaderboard --render-only` mends a failure."""
    copy = shutil.copytree(ROOT / "leaderboard", tmp_path / "leaderboard")
    boards = bp_zoo.update_leaderboard(copy, evaluate_again=False).boards
    for file in (file for file in copy.rglob("*") if file.is_file()):
        assert file.read_bytes() == (ROOT / file.relative_to(tmp_path)).read_bytes(), file.name
    expected = project_files(ROOT, boards)
    assert [path.name for path, text in expected.items() if path.read_text(encoding="utf-8") != text] == []
    assert set(CARDS) <= set(expected)


def test_the_page_of_blocks_is_not_stale():
    python(ROOT / "scripts" / "blocks_page.py", "--check")


def test_shipped_weights_are_small_and_are_the_files_that_were_scored(hub):
    scores = {score["model"]: score for score in Records(ROOT / "leaderboard").scores()}
    variants = [architecture("cifar_resnet20", block) for block in (PLAIN, *PAPER_BLOCKS)]
    longer = {f"{variant}.{data}" for variant in variants for data in ("cifar10", "cifar100")}
    assert {name for name in SHIPPED_NAMES if not name.endswith(".fast_cifar100")} == longer
    assert sum(file.stat().st_size for file in SHIPPED.iterdir()) < 44e6  # the wheel and the tree stay under 50 MB
    for name in SHIPPED_NAMES:
        assert sha256(SHIPPED / f"{name}.safetensors") == read_index()[name]["sha256"] == scores[name]["sha256"]
        model = timm.create_model(name, pretrained=True)
        assert len(model.pretrained_cfg["label_names"]) == model.num_classes
    for variant in variants:
        assert timm.create_model(variant, pretrained=True).pretrained_cfg["tag"] == "cifar10"
    assert not hub.requests


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_trained_weights_stay_finite_on_large_activations_in_mixed_precision(dtype):
    x = (30 * torch.randn(4, 3, 32, 32)).contiguous(memory_format=torch.channels_last)
    for name in SHIPPED_NAMES:
        model = timm.create_model(name, pretrained=True).eval().to(memory_format=torch.channels_last)
        with torch.autocast("cpu", dtype):
            assert model(x).isfinite().all(), name


def test_publishing_without_a_name_takes_every_shipped_weight_with_its_committed_figures(tmp_path):
    results = bp_zoo.publish(namespace="me", dry_run=True, out=tmp_path)
    assert [result["name"] for result in results] == SHIPPED_NAMES
    for name in SHIPPED_NAMES:
        published, committed = (
            ModelCard.load(p) for p in (tmp_path / name / "README.md", ROOT / "model_cards" / f"{name}.md")
        )
        assert published.text.replace(f"hf-hub:me/{name}", name) == committed.text.replace(f"hf-hub:me/{name}", name)


def test_graft_cards_say_so_first_and_claim_no_evaluation():
    for card in (ModelCard.load(path) for path in CARDS if path.name.endswith(".graft.md")):
        assert "attention in these models is untrained" in card.text[:120] and card.data.eval_results is None


@pytest.mark.parametrize(
    "page",
    ["README.md", "docs/models.md", "docs/own-network.md", "docs/verdicts.md"],
)
def test_snippets_run(hub, tmp_path, monkeypatch, capsys, page):
    hub.add("timm/resnet18.a1_in1k", {"model.safetensors": save(timm.create_model("resnet18").state_dict())})
    monkeypatch.chdir(tmp_path)
    picture(0, 0, (60, 40)).save("photo.jpg")
    exec(snippets((ROOT / page).read_text(encoding="utf-8")), {})
    assert (printed := capsys.readouterr().out) and "False" not in printed.splitlines()


def test_links_between_pages_lead_somewhere():
    for page in (
        ROOT / "README.md",
        ROOT / "CONTRIBUTING.md",
        ROOT / "leaderboard" / "README.md",
        *ROOT.glob("docs/*.md"),
    ):
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_figures_in_the_prose_come_from_the_records(tmp_path):
    records, quoted = (
        Records(ROOT / "leaderboard"),
        "It is <!-- {} minus plain on cifar100 resnet18 cifar-30 -->{}<!-- end -->.",
    )
    boards, readme = make_boards(records.runs(), [], {}), write(tmp_path / "README.md", quoted.format("bp", "+9"))
    write(tmp_path / "docs" / "findings.md", "")
    assert project_files(tmp_path, boards)[readme] == quoted.format("bp", "-0.45 ± 0.81")
    write(readme, quoted.format("se", ""))
    with pytest.raises(bp_zoo.ZooError, match="no board has several seeds of both"):
        project_files(tmp_path, boards)


def test_one_new_file_adds_a_block(tmp_path, photos, recipe):
    shutil.copytree(ROOT / "bp_zoo", tmp_path / "bp_zoo", ignore=shutil.ignore_patterns("weights"))
    block = snippets((ROOT / "CONTRIBUTING.md").read_text(encoding="utf-8"))
    write(tmp_path / "bp_zoo" / "attention" / "blocks" / "mean.py", block)
    code = "import sys, bp_zoo; print(len(bp_zoo.list_models('*_mean')))"
    code += "; result = bp_zoo.compare(sys.argv[1], 'out', blocks=['mean:bias=true'], seeds=1, recipe=sys.argv[2])"
    code += "; print(*result.table.block)"
    assert sorted(python("-c", code, photos, recipe, cwd=tmp_path).split()) == ["8", "mean:bias=true", "plain"]


def test_every_public_name_is_declared_for_type_checkers_and_loads():
    imports = [
        node for node in ast.walk(ast.parse(Path(bp_zoo.__file__).read_text())) if isinstance(node, ast.ImportFrom)
    ]
    declared = {alias.name: node.module for node in imports for alias in node.names}
    for name in bp_zoo.__all__:
        assert getattr(bp_zoo, name) is getattr(import_module(declared[name]), name) and name in dir(bp_zoo)
