"""Formulas as lists of typed steps, and the backends that run them. Start with `expression`, which has an example.

To write a formula: `expression` (values and their operators), `exact` (fractions without rounding), `storing` (the
final rounding to the output type) and `float32_rewrite`. `formula` puts the steps in order.

To run one: `evaluate`, which picks `numpy_backend` or `array_api_backend`, and `numba_backend` for prepared calls.
`tables`, `underflow` and `self_test` support the backends.
"""
