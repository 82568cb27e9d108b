"""One home for each operation: its type rule, its formula, its halo and its passes."""
