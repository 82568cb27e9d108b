"""Reading PNG and APNG, and writing PNG. The entry points are in `reader`."""
