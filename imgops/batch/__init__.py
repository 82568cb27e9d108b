"""Runs a command over many files: finds and pairs them, names the outputs, and runs the jobs on workers."""
