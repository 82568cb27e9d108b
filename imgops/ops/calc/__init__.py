"""`calc`: parses a formula from text, and computes it over any number of operands."""
