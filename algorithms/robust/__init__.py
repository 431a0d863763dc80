"""Robust control: linear and trajectory games, and adversaries for any policy."""

from .mixed import MixedSolution, mixed_h2_hinf, mixed_h2_hinf_from_samples
from .settings import AdversarySettings, AttackSettings

__all__ = [
    "AdversarySettings",
    "AttackSettings",
    "MixedSolution",
    "mixed_h2_hinf",
    "mixed_h2_hinf_from_samples",
]
