"""Put finished seed-0 runs into the package as fp16 weights."""

import argparse
from pathlib import Path

from bp_zoo.attention import PAPER_BLOCKS
from bp_zoo.hub.weights import ship
from bp_zoo.schema.model import PLAIN
from bp_zoo.training.run_folder import finished_runs

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path, help="a run or a comparison")
for run in finished_runs(parser.parse_args().folder):
    record = run.record()
    if (record["backbone"], record["seed"], record["options"]) == ("cifar_resnet20", 0, {}) and record["block"] in (
        PLAIN,
        *PAPER_BLOCKS,
    ):
        print(ship(run))
