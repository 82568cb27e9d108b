"""The command line. Importing it loads no numpy."""
