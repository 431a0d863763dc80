"""Experiments, and training them on this machine or a Ray cluster."""

from .adversary import evaluate_adversary
from .catalog import catalog
from .experiment import Experiment, load_experiment
from .identification import identify
from .results import evaluate, export, load_policy
from .session import Progress, Result, resume, train

__all__ = [
    "Experiment",
    "Progress",
    "Result",
    "catalog",
    "evaluate",
    "evaluate_adversary",
    "export",
    "identify",
    "load_experiment",
    "load_policy",
    "resume",
    "train",
]
