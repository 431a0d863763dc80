"""From an experiment to its learner."""

from ..algorithms.learner import Learner, Setup
from .experiment import Experiment


def check_learner(experiment: Experiment, setup: Setup) -> None:
    """Raise a `UserError` for any unmet need, without loading torch."""
    experiment.algorithm.check(setup)


def build_learner(experiment: Experiment, setup: Setup) -> Learner:
    return experiment.algorithm.learner()(experiment.algorithm, setup)
