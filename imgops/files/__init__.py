"""Paths: listing folders, pairing names, claiming outputs and publishing them."""
