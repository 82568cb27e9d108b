"""One home for each operation."""
