"""Policies, the rollout loop and learners."""
