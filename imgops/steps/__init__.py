"""Formulas as short lists of steps, which any array library or a compiler can run. No step looks at the data."""
