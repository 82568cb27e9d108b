"""Many results: finds and pairs files, plans the outputs, and runs the jobs on workers."""
