from typing import Annotated, Any

import typer

import bp_zoo
from bp_zoo.cli.common import MODEL_HELP, AsJson, Data, Device, Precision, print_json, print_table
from bp_zoo.cli.data_options import with_data_options
from bp_zoo.models.loading import UNTRAINED


@with_data_options
def run(
    models: Annotated[list[str], typer.Argument(help=MODEL_HELP)],
    data: Data,
    precision: Precision = "fp32",
    device: Device = "auto",
    as_json: AsJson = False,
    **data_options: Any,
) -> None:
    """Score models on labelled images."""
    scores = bp_zoo.evaluate(models, data, precision=precision, device=device, **data_options)
    if as_json:
        return print_json([{key: value for key, value in score.items() if key != "hits"} for score in scores])
    rows = []
    for score in scores:
        remark = f"graft: {UNTRAINED}" if score["untrained_attention"] else ""
        rows.append([score["model"], score["data"], f"{score['top1']:.2f}", f"{score['top5']:.2f}", remark])
    print_table(["Model", "Data", "Top-1", "Top-5", ""], rows)
