"""`compare` without --op: a verdict for each pair of files, with highlights and reports."""
