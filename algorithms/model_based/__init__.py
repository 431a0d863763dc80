"""Learners that plan on a learned model: PILCO and model-predictive control."""
