"""Put finished seed-0 runs into the package as fp16 weights."""

import argparse
import tempfile
from pathlib import Path

from safetensors.torch import load_file

from bp_zoo.attention import PAPER_BLOCKS
from bp_zoo.data.known import KNOWN
from bp_zoo.evaluation.evaluate import evaluate
from bp_zoo.hub.weights import from_run
from bp_zoo.models.folder import CONFIG, WEIGHTS
from bp_zoo.schema.index import SHIPPED
from bp_zoo.schema.model import PLAIN
from bp_zoo.schema.run import RunRecord
from bp_zoo.training.recipe import load_recipe
from bp_zoo.training.run_folder import RunFolder, finished_runs
from bp_zoo.utils.errors import ZooError
from bp_zoo.utils.files import read_json, sha256, write_json, write_tensors

RANKING = "cifar-fast"  # the recipe of the board of all blocks


def ship(folder: RunFolder, index: Path = SHIPPED, tag: str | None = None) -> str:
    """Put a run's weights into the package in fp16, scored as such, and return their name. A name ships once."""
    weight = from_run(folder, tag)
    run, file = weight.entry["run"], index / f"{weight.name}.safetensors"
    if run["dataset"] not in KNOWN:
        raise ZooError(f"shipped weights must be for one of {', '.join(KNOWN)}, which anyone can score them on")
    if file.with_suffix(".json").exists():
        if read_json(file.with_suffix(".json"))["run"]["as_trained"]["sha256"] != run["sha256"]:
            raise ZooError(f"{weight.name} already ships, from another run")
        return weight.name
    tensors = {key: t.half() if t.is_floating_point() else t for key, t in load_file(weight.file).items()}
    with tempfile.TemporaryDirectory() as scratch:
        write_tensors(Path(scratch, WEIGHTS), tensors, {"format": "pt"})
        write_json(Path(scratch, CONFIG), weight.entry["config"])
        [score] = evaluate(scratch, run["dataset"])
    if score["data_digest"] != run["data_digest"]:
        raise ZooError(f"{score['data']} is not the {run['data']['test']} that the run was scored on")
    write_tensors(file, tensors, {"format": "pt"})
    shipped: RunRecord = {
        **run,
        "top1": score["top1"],
        "top5": score["top5"],
        "sha256": sha256(file),
        "hits": score["hits"],
        "as_trained": {"top1": run["top1"], "top5": run["top5"], "sha256": run["sha256"]},
    }
    write_json(file.with_suffix(".json"), {**weight.entry, "sha256": shipped["sha256"], "run": shipped})
    return weight.name


def tag_of(run: RunRecord) -> str | None:
    """Return the tag under which a run ships; None if it does not."""
    if run["seed"] or run["options"] or run["backbone"] != "cifar_resnet20":
        return None
    if run["recipe_name"] == RANKING and run["recipe"]["epochs"] == load_recipe(RANKING).epochs:
        return f"fast_{run['dataset']}"
    return run["dataset"] if run["block"] in (PLAIN, *PAPER_BLOCKS) else None


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a run or a comparison")
    for finished in finished_runs(parser.parse_args().folder):
        if chosen := tag_of(finished.record()):
            print(ship(finished, tag=chosen))
