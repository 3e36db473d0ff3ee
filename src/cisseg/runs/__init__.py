"""Writes and reads the folders of runs; docs/runs.md describes them."""
