"""The types that all other packages share: options, headers, recipes, sources and results."""
