from itertools import combinations

from hypothesis import example, given
from hypothesis import strategies as st
from matplotlib.figure import Figure

from bp_zoo.analysis.boards import make_boards
from bp_zoo.attention import BLOCKS
from bp_zoo.reporting.paper import bibtex
from bp_zoo.reporting.plots import _differences
from bp_zoo.reporting.report import write_report
from bp_zoo.reporting.scatter import WIDTH, Point, height_for, pareto, place_labels, with_several_seeds
from bp_zoo.reporting.tables import COLUMNS
from bp_zoo.training.run_folder import RunFolder
from bp_zoo.utils.text import latex, render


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


def test_one_very_wide_interval_is_written_out_and_does_not_flatten_the_ranking(finished_run):
    record = RunFolder(finished_run).record() | {"options": {}, "images": 10_000, "hits": "A" * 1668}
    top1 = {"plain": [90.1, 89.9, 90], "se": [90, 90.2], "bp": [90.1, 89.9], "eca": [89.9, 90], "cbam": [89.4, 90.4]}
    runs = [record | {"block": b, "seed": seed, "top1": value} for b in top1 for seed, value in enumerate(top1[b])]
    [board], axes = make_boards(runs, [], {}), Figure().subplots()
    _differences(axes, board)
    rows, (low, high) = {row["block"]: row for row in board.trained}, axes.get_xlim()
    assert [text.get_text() for text in axes.texts] == [f"±{rows['cbam']['seed_margin']:.1f} →"]
    assert -2 < low < rows["eca"]["difference"] - rows["eca"]["seed_margin"]
    assert rows["se"]["difference"] + rows["se"]["seed_margin"] < high < 2


@given(st.lists(st.tuples(st.integers(14, 316), st.integers(14, 226), st.integers(2, 60)), min_size=1, max_size=60))
@example([(14, 100, 8)] * 60)
def test_labels_lie_within_the_plot_and_cover_no_point_or_other_label(marks):
    points, names = [Point(x, y) for x, y, _ in marks], ["n" * length for *_, length in marks]
    height = height_for(names)
    labels = place_labels(points, names, height)
    for label in labels:
        assert label.width / 2 <= label.x <= WIDTH - label.width / 2 and 6 <= label.y <= height - 6
        assert not any(abs(p.x - label.x) < label.width / 2 + 4 and abs(p.y - label.y) < 10 for p in points)
    for a, b in combinations(labels, 2):
        assert abs(a.x - b.x) >= (a.width + b.width) / 2 or abs(a.y - b.y) >= 14


def test_a_label_with_room_stands_beside_its_point():
    [label] = place_labels([Point(100, 100)], ["se"], 240)
    assert label.y == 100 and abs(label.edge.x - 100) < 10


def test_the_legend_explains_every_column():
    legend = render("bp_zoo.reporting", "legend.txt").lower()
    titles = [column.title.partition(" (")[0].removesuffix(" top-1").lower() for column in COLUMNS[1:]]
    assert [title for title in titles if title not in legend] == []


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
