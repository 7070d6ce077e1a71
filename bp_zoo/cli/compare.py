from pathlib import Path
from typing import Annotated, Any

import typer

import bp_zoo
from bp_zoo.cli.common import DATA_HELP, Accumulate, Device, Epochs, Precision, RecipeName, print_table, split_commas
from bp_zoo.cli.data_options import with_data_options
from bp_zoo.utils.errors import ZooError, some
from bp_zoo.utils.text import printable

Names = list[str] | None


def _seeds(words: list[str] | None) -> int | list[int] | None:
    if not words:
        return None
    if not all(word.isdecimal() for word in words):
        raise ZooError("--seeds takes a count, such as 3, or a list, such as 0,1,2")
    return int(words[0]) if len(words) == 1 and int(words[0]) else [int(word) for word in words]


@with_data_options
def run(
    out: Annotated[Path, typer.Option(help="The comparison's folder. The same command resumes it.")],
    data: Annotated[str | None, typer.Argument(help=DATA_HELP)] = None,
    backbones: Annotated[
        Names, typer.Option("--backbones", "--backbone", help="By default one to suit the images.")
    ] = None,
    blocks: Annotated[
        Names, typer.Option("--blocks", "--block", help="As in bp,se,bp:pooling=avg. By default six.")
    ] = None,
    seeds: Annotated[Names, typer.Option(help="A count (3 by default), or a list such as 0,4.")] = None,
    plain_seeds: Annotated[
        int | None, typer.Option(help="The plain network's seeds. By default up to twice as many.")
    ] = None,
    resolution: Annotated[float | None, typer.Option(help="Plan the seeds for a margin of this many points.")] = None,
    folds: Annotated[int | None, typer.Option(help="Cross-validate with this many folds.")] = None,
    metric: Annotated[str | None, typer.Option(help="top1, top5, balanced_accuracy, macro_f1 or auc.")] = None,
    recipe: RecipeName = None,
    epochs: Epochs = None,
    file: Annotated[str | None, typer.Option(help="A comparison file, screening, or paper-table1 to 5.")] = None,
    jobs: Annotated[
        int | None, typer.Option(help="Runs at once. By default one for each core, or what fits on each GPU.")
    ] = None,
    slurm: Annotated[str | None, typer.Option(help="Train as a job array on this Slurm partition.")] = None,
    sbatch: Annotated[Names, typer.Option(help="An option for sbatch, as in mem=16G.")] = None,
    device: Device = "auto",
    precision: Precision = "auto",
    accumulate: Accumulate = None,
    **data_options: Any,
) -> None:
    """Train the plain network and each block alike, and say which is best."""
    from bp_zoo.reporting.tables import BRIEF, cells

    result = bp_zoo.compare(
        data,
        out,
        backbones=split_commas(backbones),
        blocks=split_commas(blocks),
        seeds=_seeds(split_commas(seeds)),
        plain_seeds=plain_seeds,
        resolution=resolution,
        folds=folds,
        metric=metric,
        recipe=recipe,
        epochs=epochs,
        file=file,
        jobs=jobs,
        slurm=slurm,
        sbatch=sbatch or [],
        device=device,
        precision=precision,
        accumulate=accumulate,
        **data_options,
    )
    for board in result.boards:
        print(f"\n{printable(board.title)}")
        print_table(*cells([*board.rows, *board.references], BRIEF))
    if result.boards:
        print(printable(f"All figures are in {out / 'index.html'}"))
        print(f"\n{result.verdict}")
    if result.failures:
        raise ZooError(f"these runs failed and are left out: {some(result.failures)}; the same command retries them")
