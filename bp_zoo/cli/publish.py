from pathlib import Path
from typing import Annotated

import typer

import bp_zoo
from bp_zoo.cli.common import print_table


def run(
    namespace: Annotated[str, typer.Option(help="Your user or organisation on the Hub.")],
    models: Annotated[
        list[str] | None, typer.Argument(help="Run folders or trained weights. By default all that ship.")
    ] = None,
    tag: Annotated[
        str | None, typer.Option(help="The tag for a run's weights. By default the data set's name.")
    ] = None,
    private: Annotated[bool, typer.Option("--private", help="Create private repositories.")] = False,
    default: Annotated[
        bool, typer.Option("--default", help="Make ImageNet weights the architecture's default.")
    ] = False,
    replace: Annotated[bool, typer.Option("--replace", help="Replace other weights of the same name.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Write the repositories under --out instead.")] = False,
    out: Annotated[Path, typer.Option(help="The folder for a dry run.")] = Path("hub-export"),
) -> None:
    """Publish trained weights to the Hugging Face Hub."""
    results = bp_zoo.publish(
        models or [],
        namespace=namespace,
        tag=tag,
        private=private,
        default=default,
        replace=replace,
        dry_run=dry_run,
        out=out,
    )
    rows = ([each["repo"], each["status"], each["folder"] if dry_run else each["commit"]] for each in results)
    print_table(["Repository", "Status", "Folder" if dry_run else "Commit"], rows)
