"""Presents results as text, JSON lines, JUnit XML, Markdown and an HTML page."""
