"""`python -m bp_zoo`, which is also how launchers start it."""

from bp_zoo.cli import main

main()
