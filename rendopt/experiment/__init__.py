"""Experiments: one schema behind YAML, the command line and Python, and the runs made from it."""
