"""Leaves, losses and the optimisation loop."""
