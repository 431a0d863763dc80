"""Trajectories of views, each stored as its difference from a still background."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from ...envs.body import Array
from ...envs.fragment import Fragment
from ...envs.spec import Part
from .controls import Controls

BACKGROUND_VIEWS = 101


def picture_axes(view: Part) -> tuple[tuple[int, int], Array]:
    """A view's rows and columns, and the `[channel, pixel]` places of its values.

    A view that is no picture counts as one row with one channel.
    """
    places: Array = np.arange(view.span.stop - view.start)
    if not view.image:
        return (1, len(places)), places[None]
    places = places.reshape((*view.shape, 1)[:3])
    if places.shape[0] >= places.shape[2]:
        places = np.moveaxis(places, 2, 0)
    return (places.shape[1], places.shape[2]), places.reshape(len(places), -1)


def differences(views: Array, background: Array) -> Any:
    """`views - background` as a sparse matrix, at the cost of one comparison for each value."""
    rows, columns = np.divmod(np.flatnonzero(views != background), len(background))
    kind = np.int16 if views.dtype == background.dtype == np.uint8 else np.float32
    values = np.subtract(views[rows, columns], background[columns], dtype=kind)
    starts = np.searchsorted(rows, np.arange(len(views) + 1))
    return sparse.csr_matrix((values, columns, starts), views.shape)


class Walks:
    """The views of each stretch of steps follow each other, and its last has no action."""

    def __init__(self, view: Part, controls: Controls) -> None:
        self._view, self._controls = view, controls
        self.background = np.zeros(0)
        self._views: list[Any] = []
        self._arrays: dict[str, list[Array]] = {"controls": [], "ahead": []}
        self._steps: Array | None = None

    def add(self, fragments: Sequence[Fragment]) -> None:
        for fragment in fragments:
            if fragment.steps:
                self._add(fragment)

    def _add(self, fragment: Fragment) -> None:
        valid, span = fragment.valid, self._view.span
        views = fragment.obs.reshape(valid.size, -1)[:, span]
        if not len(self.background):
            some = np.flatnonzero(valid)[:: -(-fragment.steps // BACKGROUND_VIEWS)]
            self.background = np.sort(views[some], axis=0)[len(some) // 2]
        last = fragment.terminated | fragment.truncated
        last[:-1] |= ~valid[1:]
        last[-1] = True
        env, time = np.nonzero(valid.T)
        ends = np.flatnonzero(last[time, env])
        finals = fragment.next_obs[time[ends], env[ends], span]
        both = sparse.vstack([differences(x, self.background) for x in (views, finals)], "csr")
        order = np.insert(time * valid.shape[1] + env, ends + 1, valid.size + np.arange(len(ends)))
        steps = np.arange(len(time))
        ahead = ends[np.searchsorted(ends, steps)] - steps + 1
        controls = self._controls.of(fragment.action[time, env])
        self._views.append(both[order])
        self._arrays["controls"].append(np.insert(controls, ends + 1, 0, axis=0))
        self._arrays["ahead"].append(np.insert(ahead, ends + 1, 0).astype(np.int32))
        self._steps = None

    def _joined(self, name: str) -> Array:
        if len(parts := self._arrays[name]) > 1:
            parts[:] = [np.concatenate(parts)]
        return parts[0]

    @property
    def views(self) -> Any:
        if len(self._views) > 1:
            self._views = [sparse.vstack(self._views, "csr")]
        return self._views[0]

    @property
    def controls(self) -> Array:
        return self._joined("controls")

    @property
    def steps(self) -> Array:
        """The views at which an action was taken."""
        if self._steps is None:
            self._steps = np.flatnonzero(self._joined("ahead"))
        return self._steps

    def pairs(self, rng: np.random.Generator, count: int, odds: Array) -> tuple[Array, Array]:
        """Random views, and how many steps later their partners come: 1, 2, ... by these odds."""
        first = self.steps[rng.integers(len(self.steps), size=count)]
        gaps = 1 + np.searchsorted(odds.cumsum(), odds.sum() * rng.random(count))
        return first, np.minimum(gaps, self._joined("ahead")[first])

    def state(self) -> dict[str, Any]:
        if not self._views:
            return {}
        views = {name: getattr(self.views, name) for name in ("data", "indices", "indptr")}
        arrays = {name: self._joined(name) for name in self._arrays}
        return {"background": self.background, **views, **arrays}

    def restore(self, state: dict[str, Any]) -> None:
        if state:
            self.background, starts = state["background"], state["indptr"]
            shape = (len(starts) - 1, len(self.background))
            self._views = [sparse.csr_matrix((state["data"], state["indices"], starts), shape)]
            self._arrays, self._steps = {name: [state[name]] for name in self._arrays}, None
