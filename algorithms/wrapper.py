"""The base of learners that add something to any other learner."""

from collections.abc import Sequence
from typing import Any

from ..envs.fragment import Fragment
from .learner import Learner, Request
from .stored import StoredPolicy


class Wrapper(Learner):
    """Passes everything on. Subclasses add their own keys to the inner learner's state."""

    def __init__(self, inner: Learner) -> None:
        self.inner, self.lag, self.finished = inner, inner.lag, inner.finished

    def request(self) -> Request | None:
        return self.inner.request()

    def update(self, fragments: Sequence[Fragment], progress: float) -> dict[str, float]:
        figures = self.inner.update(fragments, progress)
        self.finished = self.inner.finished
        return figures

    def policy(self) -> StoredPolicy:
        return self.inner.policy()

    def state(self) -> dict[str, Any]:
        return self.inner.state()

    def restore(self, state: dict[str, Any]) -> None:
        self.inner.restore(state)
        self.finished = self.inner.finished

    def close(self) -> None:
        self.inner.close()
