from pathlib import Path
from typing import Annotated, Any

import typer

import bp_zoo
from bp_zoo.cli.common import print_table
from bp_zoo.cli.data_options import with_data_options
from bp_zoo.utils.text import printable


@with_data_options
def run(
    models: Annotated[list[str] | None, typer.Argument(help="Models to score on --data and add to the board.")] = None,
    out: Annotated[Path, typer.Option(help="The leaderboard's folder.")] = Path("leaderboard"),
    data: Annotated[str | None, typer.Option(help="Score on this data set only.")] = None,
    run: Annotated[list[Path] | None, typer.Option(help="A run or comparison folder to record.")] = None,
    render_only: Annotated[bool, typer.Option("--render-only", help="Score nothing, so no data is needed.")] = False,
    speed: Annotated[bool, typer.Option("--speed", help="Measure the speeds again.")] = False,
    check: Annotated[bool, typer.Option("--check", help="Write nothing; fail if a recorded figure has moved.")] = False,
    **data_options: Any,
) -> None:
    """Score the zoo's weights again, and write the leaderboard."""
    from bp_zoo.reporting.tables import BRIEF, cells

    result = bp_zoo.update_leaderboard(
        out,
        models=models or [],
        data=data,
        runs=run or [],
        evaluate_again=not render_only,
        speed=speed,
        check=check,
        **data_options,
    )
    if check:
        return
    for board in result.boards:
        print(f"\n{printable(board.title)}")
        print_table(*cells(board.rows, (*BRIEF, "top5", "weights")))
