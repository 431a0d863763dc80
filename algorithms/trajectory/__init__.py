"""Trajectory optimization, and learners built on it."""
