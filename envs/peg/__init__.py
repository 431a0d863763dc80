"""Peg-in-hole insertion."""

from ..registry import register

register("rollyard/PegInsert-v0", f"{__name__}.factory:peg_insert")
