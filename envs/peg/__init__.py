"""Peg-in-hole insertion."""
