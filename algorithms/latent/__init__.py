"""Learned latent states, and planners in them."""
