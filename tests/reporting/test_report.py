import pytest

from bp_zoo.analysis.boards import make_boards
from bp_zoo.attention import BLOCKS
from bp_zoo.reporting.paper import bibtex
from bp_zoo.reporting.plots import block_colours, pareto, with_several_seeds
from bp_zoo.reporting.report import write_report
from bp_zoo.training.run_folder import RunFolder
from bp_zoo.utils.text import latex


def test_a_screening_says_that_it_does_not_rank_and_does_not(finished_run, tmp_path):
    record = RunFolder(finished_run).record() | {"recipe_name": "screening", "options": {}}
    top1 = {"se": 90.0, "plain": 50.0, "bp": 10.0}
    runs = [record | {"block": block, "top1": top1[block], "seed": seed} for block in top1 for seed in range(5)]
    [board] = make_boards(runs, [], {})
    shown = [(row["block"], row["difference"], row["verdict"]) for row in board.rows]
    assert shown == [("plain", None, ""), ("bp", -40, ""), ("se", 40, "")]
    write_report(tmp_path, [board], title="")
    assert not (tmp_path / "plots").exists()
    for page in ((tmp_path / name).read_text() for name in ("README.md", "index.html")):
        assert "shows that a block learns, and does not rank it" in page and "plots/" not in page


@pytest.mark.parametrize("others", [["eca", "bp:pooling=avg"], list(BLOCKS)])
def test_no_two_rows_of_a_plot_share_a_colour(others):
    colours = block_colours([{"block": block} for block in ("plain", "se", *others)])
    assert len(set(colours.values())) == len(colours) and colours.keys() >= set(others)
    assert colours["se"] == block_colours([{"block": "se"}])["se"]


def test_only_rows_with_several_seeds_contend_for_the_pareto_front():
    se, plain, bp = ({"block": block, "seeds": seeds} for block, seeds in (("se", 1), ("plain", 6), ("bp", 3)))
    assert with_several_seeds([se, plain, bp]) == [plain, bp]
    assert with_several_seeds([se]) == [se]


def test_every_published_block_has_a_bibtex_entry():
    assert [name for name, block in BLOCKS.items() if not bibtex(name, block.paper)] == [
        "bp_lite",
        "bp_spatial",
        "static",
    ]
    assert bibtex("se", BLOCKS["se"].paper) == (
        "@inproceedings{se,\n  author = {Hu and Shen and Sun},\n  title = {{Squeeze-and-Excitation Networks}},\n"
        "  year = {2018},\n  booktitle = {CVPR},\n}\n"
    )
    assert "journal = {Applied Sciences},\n  volume = {13}" in bibtex("bp", BLOCKS["bp"].paper)


def test_users_text_stays_text_in_latex():
    assert latex("\\input{x}_50% & $a^b$ #") == r"\textbackslash{}input\{x\}\_50\% \& \$a\textasciicircum{}b\$ \#"


def test_pareto_front():
    assert pareto([(3, 9), (1, 5), (2, 4), (1, 6), (4, 9)]) == [(1, 6), (3, 9)]
