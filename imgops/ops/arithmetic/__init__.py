"""The verbs of A and B: absdiff, subtract, add, multiply and divide."""
