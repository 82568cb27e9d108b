"""The Python functions. Keywords are the command line's flags, with the same defaults."""
