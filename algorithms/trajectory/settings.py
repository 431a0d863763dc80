"""The keys of this family's algorithms."""

from ..learner import AlgorithmSettings

ALGORITHMS: dict[str, type[AlgorithmSettings]] = {}
POLICIES: dict[str, str] = {}
