"""The commands: the registry of them, and how each one plans and runs its jobs."""
