"""Searches over experiments, on Ray Tune."""

from .sweep import SweepResult, resume, submit, sweep

__all__ = ["SweepResult", "resume", "submit", "sweep"]
