"""Automatic domain randomization (Akkaya et al., 2019)."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any, Literal, Self

import numpy as np
from pydantic import model_validator

from ..envs.fragment import Fragment
from ..envs.randomize import SIDES, Ranges
from ..tracking.settings import Count, Fraction, Settings
from .learner import Learner, Request
from .wrapper import Wrapper


class AdaptiveSettings(Settings):
    score: Literal["success", "error", "return"] = "success"
    """The measure of an episode that moves a bound."""
    widen: float = 0.8
    """A bound moves out when the mean score at it is this good or better."""
    narrow: float = 0.5
    """It moves back in when that is this bad or worse."""
    episodes: Count = 30
    """Episodes at a bound for each decision."""
    step: Fraction = 0.1
    """Each move, as a share of the way from the nominal value to the bound in `randomize`."""
    probes: Fraction = 0.5
    """The share of episodes that have one parameter at one of its bounds."""

    @property
    def sign(self) -> int:
        return -1 if self.score == "error" else 1

    @model_validator(mode="after")
    def _thresholds_fit(self) -> Self:
        if self.score != "success" and not {"widen", "narrow"} <= self.model_fields_set:
            raise ValueError(f"give widen and narrow, in the unit of the {self.score}")
        if self.sign * self.widen <= self.sign * self.narrow:
            raise ValueError(f"widen should be a better {self.score} than narrow")
        return self


class Adaptive(Wrapper):
    """Keeps the bounds. They go out with each request, so all workers share them."""

    def __init__(self, inner: Learner, settings: AdaptiveSettings, keys: Sequence[str]) -> None:
        super().__init__(inner)
        self._settings, self._keys = settings, sorted(keys)
        self._reach = np.zeros(2 * len(keys))
        self._scores: list[list[float]] = [[] for _ in self._reach]

    def request(self) -> Request | None:
        settings, request = self._settings, self.inner.request()
        ranges = Ranges(self._reach.copy(), settings.probes, settings.score)
        return request and replace(request, ranges=ranges)

    def update(self, fragments: Sequence[Fragment], progress: float) -> dict[str, float]:
        for fragment in fragments:
            columns = (fragment.episodes.get(f"probe_{x}", ()) for x in ("bound", "reach", "score"))
            for bound, reach, score in zip(*columns, strict=True):
                # An episode that began before its bound last moved says nothing of the new one.
                if bound >= 0 and reach == self._reach[int(bound)]:
                    self._note(int(bound), score)
        names = (f"adr/{key}/{side}" for key in self._keys for side in SIDES)
        reached = dict(zip(names, self._reach.tolist(), strict=True))
        return super().update(fragments, progress) | reached

    def _note(self, bound: int, score: float) -> None:
        settings, scores = self._settings, self._scores[bound]
        scores.append(score)
        if len(scores) < settings.episodes:
            return
        merit = settings.sign * fmean(scores)
        move = (merit >= settings.sign * settings.widen) - (
            merit <= settings.sign * settings.narrow
        )
        self._reach[bound] = np.clip(round(self._reach[bound] + move * settings.step, 9), 0, 1)
        scores.clear()

    def state(self) -> dict[str, Any]:
        own = {"keys": self._keys, "reach": self._reach.copy(), "scores": self._scores}
        return super().state() | {"adr": own}

    def restore(self, state: dict[str, Any]) -> None:
        """Keys that are new to `randomize` start at their nominal values."""
        super().restore(state)
        saved = state.get("adr", {"keys": []})
        for old, key in enumerate(saved["keys"]):
            if key in self._keys:
                here, there = (slice(2 * i, 2 * i + 2) for i in (self._keys.index(key), old))
                self._reach[here] = saved["reach"][there]
                self._scores[here] = map(list, saved["scores"][there])
