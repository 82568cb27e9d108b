"""Formulas as lists of typed steps, and the code that runs them with numpy, another Array API library or numba."""
