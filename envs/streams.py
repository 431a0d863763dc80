"""Random streams. Each instance has its own, so an episode depends on its seed alone."""

from collections.abc import Sequence

import numpy as np

from .body import Array

BLOCK = 64


class Streams:
    """Separate generators for start states, parameters and noise.

    Turning on randomization or noise therefore leaves a seed's start states as they were.
    """

    def __init__(self, size: int) -> None:
        self.size, self.salt = size, 0
        root = np.random.default_rng()
        self.episodes, self.parameters, self.noise = (root.spawn(size) for _ in range(3))
        self._normals: list[Normals] = []

    def seed(self, ids: Array, seeds: Sequence[int | None]) -> None:
        for index, seed in zip(ids, seeds, strict=True):
            if seed is not None:
                # The generator that Gymnasium would make, which gives the same start states.
                self.episodes[index] = np.random.default_rng(seed)
                self.parameters[index], self.noise[index] = self.episodes[index].spawn(2)
                if self.salt:
                    self.noise[index] = np.random.default_rng((seed, self.salt))
                for normals in self._normals:
                    normals.used[index] = BLOCK

    def normals(self, width: int) -> "Normals":
        self._normals.append(Normals(self.noise, width))
        return self._normals[-1]


class Normals:
    """Standard normal rows, drawn in blocks so that a step does not loop over the generators."""

    def __init__(self, generators: list[np.random.Generator], width: int) -> None:
        self._generators = generators
        self._blocks = np.empty((len(generators), BLOCK, width))
        self.used = np.full(len(generators), BLOCK)

    def draw(self, ids: Array) -> Array:
        for index in ids[self.used[ids] == BLOCK]:
            self._generators[index].standard_normal(out=self._blocks[index])
            self.used[index] = 0
        rows: Array = self._blocks[ids, self.used[ids]]
        self.used[ids] += 1
        return rows
