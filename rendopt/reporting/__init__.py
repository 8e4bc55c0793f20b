"""Observers of a run: pictures, curves and the terminal."""
