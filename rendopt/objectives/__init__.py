"""Targets, the losses and priors that compare a scene with them, and the scores of a result."""
