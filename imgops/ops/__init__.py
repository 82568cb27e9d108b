"""The operations. Each one chooses its result's type and builds the formula that computes it."""
