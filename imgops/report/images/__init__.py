"""Draws a failing pair: its highlight, and the images that the HTML report shows of it."""
