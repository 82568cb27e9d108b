"""Runs the command line for `python -m imgops`."""

from imgops.cli.main import main

main()
