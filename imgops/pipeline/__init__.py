"""Takes one job from its input files to its result. Start with `run.py`."""
