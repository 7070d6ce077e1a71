"""A board for a paper: its table in LaTeX, its method in a paragraph, and BibTeX for both."""

import re
from collections.abc import Callable, Sequence

from bp_zoo.analysis.boards import Board
from bp_zoo.analysis.dunnett import alpha_of
from bp_zoo.attention import BLOCKS
from bp_zoo.reporting.tables import FOR_PAPERS, cells
from bp_zoo.schema.model import PLAIN
from bp_zoo.schema.recipe import Recipe
from bp_zoo.schema.score import METRICS
from bp_zoo.utils.text import latex

SOURCES = {
    "resnet": "He, Zhang, Ren and Sun, Deep Residual Learning for Image Recognition, CVPR 2016",
    "dunnett": "Dunnett, A Multiple Comparison Procedure for Comparing Several Treatments with a Control,"
    " Journal of the American Statistical Association 50(272):1096-1121, 1955",
    "folds": "Nadeau and Bengio, Inference for the Generalization Error, Machine Learning 52(3):239-281, 2003",
}
CITATION = re.compile(r"(?P<authors>(\w+, )*\w+ and \w+|\w+), (?P<title>.+?)(, (?P<venue>[^,]+?))?,? (?P<year>\d{4})")
JOURNAL = re.compile(r"(?P<journal>.+) (?P<volume>\d+)\((?P<number>\d+)\):(?P<pages>.+)")


def bibtex(key: str, citation: str) -> str:
    """Return an entry for `Authors, Title, Venue Year`; nothing for a block that has no paper of its own."""
    if not (match := CITATION.fullmatch(citation)):
        return ""
    fields = {"author": match["authors"].replace(", ", " and "), "title": match["title"], "year": match["year"]}
    kind = "misc"
    if journal := JOURNAL.fullmatch(match["venue"] or ""):
        kind, fields = "article", fields | journal.groupdict()
    elif match["venue"]:
        kind, fields = "inproceedings", fields | {"booktitle": match["venue"]}
    values = {name: f"{{{latex(text)}}}" if name == "title" else latex(text) for name, text in fields.items()}
    return f"@{kind}{{{key},\n" + "".join(f"  {name} = {{{text}}},\n" for name, text in values.items()) + "}\n"


def _sources(board: Board) -> dict[str, str]:
    """Return the BibTeX entries of a board's blocks, by block."""
    names = [variant.first["block"] for variant in board.variants]
    return {name: entry for name in names if name in BLOCKS and (entry := bibtex(name, BLOCKS[name].paper))}


def bibliography(boards: Sequence[Board]) -> str:
    entries = {key: bibtex(key, citation) for key, citation in SOURCES.items()}
    return "\n".join((entries | {key: entry for board in boards for key, entry in _sources(board).items()}).values())


def _training(board: Board) -> str:
    """Return the method's sentences on the recipe, the data and the runs."""
    first, plain = board.variants[0].first, len(board.variants[0].plain)
    recipe, size = Recipe.model_validate(first["recipe"]), first["preprocessing"]["input_size"][1]
    start = f"the weights {first['base']['repo'] or first['base']['digest']}" if first["base"] else "scratch"
    if "linear_probe" in first.get("references", {}):
        start += ", with the classifier started from logistic regression on the frozen features"
    optimizer = f"{'SGD' if recipe.optimizer == 'sgd' else 'AdamW'} at a peak rate of {recipe.lr:g}"
    if recipe.muon_lr:
        optimizer += f", Muon at {recipe.muon_lr:g} for the convolutions"
    if recipe.block_lr:
        optimizer += f", a rate of {recipe.block_lr:g} for the blocks' matrices, divided by their fixed gains"
    if fold := first["data"].get("fold"):
        data = f"cross-validated on {fold['whole']}, stratified and with groups and copies kept together"
    else:
        data = f"trained on {first['data']['train']} and scored on {first['data']['test']}"
    counts = sorted({len(variant.runs) for variant in board.variants if variant.block != PLAIN}) or [0]
    each = f"{counts[0]} to {counts[-1]}" if len(counts) > 1 else counts[0]
    return (
        f"from {start}. Every network had the recipe {first['recipe_name']}: {recipe.epochs} epochs at"
        f" {'up to ' if recipe.sizes else ''}{size} pixels in batches of {recipe.batch_size}, with {optimizer}, a"
        f" {recipe.schedule} schedule and {first['train_precision']} precision. We {data}, and report the last epoch's"
        f" weights. The runs differ in their seed: {plain} of the plain network, and {each} of each block."
    )


def method(board: Board, text: Callable[[str], str] = str, cite: Callable[[str], str] = lambda _: "") -> str:
    """Return a paragraph that states how the board's figures came about. `text` escapes, and `cite` adds citations."""
    assert board.outcome
    family, backbone, cited = board.outcome.family, board.variants[0].backbone, _sources(board)
    blocks = [(variant.block, variant.first["block"]) for variant in board.variants if variant.block != PLAIN]
    listed = ", ".join(text(label) + (cite(name) if name in cited else "") for label, name in blocks) or "no block"
    network = text(backbone) + (cite("resnet") if "resnet" in backbone else "")
    training = f"We trained {network}, plain and with {listed}, {text(_training(board))}"
    if not family.tested:
        return training
    pairing = "paired by fold" if family.folds else "paired by seed" if family.paired else "unpaired"
    level = text(f"{100 * (1 - alpha_of(family.look)):.4g}%")
    if family.folds:
        scope = f"They are widened for the overlap of the training sets{cite('folds')}."
    else:
        scope = "They cover the variation between seeds, and not the choice of test images."
    return (
        f"{training} Differences from the plain network in {METRICS[board.outcome.metric]} are {pairing}. Their"
        f" intervals hold together at {level} by Dunnett's method{cite('dunnett')}, with the deviation between runs"
        f" pooled over all networks ({family.deviation:.2f} points) but never less than a block's own. {scope}"
    )


def as_latex(board: Board) -> str:
    """Return the board's table, for the packages booktabs and graphicx, and its method."""
    header, rows = cells([*board.rows, *board.references], FOR_PAPERS)
    lines = [" & ".join(map(latex, row)) + r" \\" for row in (header, *rows)]
    networks, references = lines[1 : 1 + len(board.rows)], lines[1 + len(board.rows) :]
    body = [r"\toprule", lines[0], r"\midrule", *networks, *([r"\midrule", *references] if references else [])]
    return "\n".join(
        [
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{latex(board.title)}. {latex(board.verdict)}}}",
            r"\resizebox{\linewidth}{!}{%",
            rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}",
            *body,
            r"\bottomrule",
            r"\end{tabular}}",
            r"\end{table}",
            "",
            method(board, latex, lambda key: rf"~\cite{{{key}}}"),
            "",
        ]
    )
