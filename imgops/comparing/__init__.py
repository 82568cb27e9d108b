"""The verdict: its figures, and the pictures of a pair that fails."""
