"""Soft continuum arms and the snake."""
