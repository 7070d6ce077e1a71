"""Run the correctness checks and the benchmarks on this machine's GPU, or else its CPU, and print a Markdown table."""

import argparse
import tempfile
from pathlib import Path

from benchmarks import accuracy, blocks, checks, commands, profiles, reading, steps, wide
from benchmarks.harness import Bench

from bp_zoo.utils.machine import best_device, cores, hardware, versions

PARTS = {
    part.__name__: part
    for part in (
        checks.agreement,
        checks.resuming,
        checks.replaying,
        checks.sharing,
        steps.overhead,
        blocks.block_steps,
        blocks.large_maps,
        commands.cifar_training,
        commands.jpeg_training,
        commands.scoring,
        commands.bf16_scoring,
        accuracy.recipes,
        accuracy.time_to_accuracy,
        commands.importing,
        commands.memory,
        steps.limits,
        steps.block_limits,
        profiles.profiles,
        wide.other_commands,
        reading.inspecting,
    )
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("timm", type=Path, help="a checkout of timm, for its train.py and validate.py")
parser.add_argument(
    "imagenet", type=Path, help="a folder whose val/ holds ImageNet's class folders, or a sample of them"
)
parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
parser.add_argument("--share", type=float, default=1.0, help="scale the numbers of images or epochs, for a rehearsal")
arguments = parser.parse_args()

print(f"{hardware(best_device())}, {cores()} cores; {versions()}")
print("\n| Work | Reference | bp-zoo | Outcome |\n|---|---|---|---|")
failed = False
with tempfile.TemporaryDirectory() as scratch:
    bench = Bench(arguments.timm, arguments.imagenet, Path(scratch), arguments.share)
    for name in arguments.only:
        for line in PARTS[name](bench):
            print(f"| {' | '.join(line)} |", flush=True)
            failed |= line.outcome == checks.verdict(False)
raise SystemExit(failed)
