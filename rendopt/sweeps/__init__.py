"""Runs many fits of one experiment, on this machine or on a Ray cluster. See docs/sweeps.md."""

from .run import sweep
from .summary import SweepResult, TrialResult

__all__ = ["SweepResult", "TrialResult", "sweep"]
