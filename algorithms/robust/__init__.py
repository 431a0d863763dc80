"""Policies that withstand an adversary."""
