"""Searches over experiments, on Ray Tune."""

from .sweep import SweepResult, resume, sweep

__all__ = ["SweepResult", "resume", "sweep"]
