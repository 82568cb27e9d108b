"""Options and headers in, a Recipe or a refusal out. No pixel is read here."""
