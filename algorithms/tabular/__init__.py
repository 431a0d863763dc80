"""Tabular agents and their planners."""
