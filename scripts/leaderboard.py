"""The same as `bp-zoo leaderboard`."""

import sys

from bp_zoo.cli import main

main(["leaderboard", *sys.argv[1:]])
