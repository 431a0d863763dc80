"""Collects random steps, and then trains one network after another on them, without rewards."""

from collections.abc import Sequence
from math import cos, pi
from typing import Any

import numpy as np
import torch

from ...envs.body import Array
from ...envs.fragment import Fragment
from ..experts import Random
from ..learner import Learner, Request, Setup
from ..stored import StoredPolicy
from .controls import Controls
from .encoder import Encoder
from .graph import Graph
from .planner import Idle, LatentPlanner
from .settings import AcroSettings, PclastSettings
from .stages import Forward, Inverse, Map, Stage
from .walks import Walks

STEPS_PER_UPDATE = 250
"""Gradient steps between two rows of metrics."""
REQUEST_VALUES = 2**24
"""A request holds about this many observed values, because fragments store pictures in full."""
CHUNK = 8192
MAX_GRADIENT_NORM = 5.0


class LatentLearner(Learner):
    stages = 1

    def __init__(self, settings: AcroSettings, setup: Setup) -> None:
        torch.set_num_threads(setup.threads)
        self.settings, self.setup = settings, setup
        self._parts = tuple(filter(None, settings.parts(setup.env.observations)))
        self._controls = Controls(setup.env.actions)
        self.walks = Walks(self._parts[0], self._controls)
        self.walks.add(setup.data)
        self.rng = np.random.default_rng(setup.seed)
        self.weights: dict[str, Array] = {}
        """Those of the stages that are over."""
        self._counts = {"collected": 0, "stage": 0, "steps": 0}
        self._stage: Stage | None = None

    def request(self) -> Request | None:
        if (wanted := self.settings.samples - self._counts["collected"]) <= 0:
            return None
        envs = max(self.setup.envs, 1)
        fitting = min(REQUEST_VALUES // (envs * self.setup.env.observations.size), 256)
        steps = min(max(fitting, 3 * self.settings.lookahead), -(-wanted // envs))
        return Request(Random(self.setup.env.observations, self.setup.env.actions), steps)

    def update(self, fragments: Sequence[Fragment], progress: float) -> dict[str, float]:
        counts = self._counts
        if counts["collected"] < self.settings.samples:
            self.walks.add(fragments)
            counts["collected"] += sum(fragment.steps for fragment in fragments)
            return {}
        stage = self._stage = self._stage or self.begin_stage(counts["stage"], self.rng)
        losses = []
        for step in range(counts["steps"], min(counts["steps"] + STEPS_PER_UPDATE, stage.updates)):
            loss = stage.loss(self.rng)
            share = (1 + cos(pi * step / stage.updates)) / 2
            stage.parameters.descend(loss, share * self.settings.lr, MAX_GRADIENT_NORM)
            losses.append(loss.item())
        counts["steps"] += len(losses)
        if counts["steps"] == stage.updates:
            self._end_stage(stage)
        return {f"{stage.name}_loss": float(np.mean(losses))}

    def begin_stage(self, number: int, rng: np.random.Generator) -> Stage:
        return Inverse(self.settings, self._parts[0], self._controls, self.walks, rng)

    def _end_stage(self, stage: Stage) -> None:
        self.weights = self.weights | stage.weights()
        if not isinstance(stage, Forward):
            size = len(self.weights[f"{stage.name}.out.bias"])
            mean, scale = f"{stage.name}.mean", f"{stage.name}.scale"
            self.weights |= {mean: np.zeros(size, np.float32), scale: np.ones(1, np.float32)}
            raw = self.codes()[:, -size:].astype(float)
            spread = max(raw.var(axis=0).mean() ** 0.5, 1e-6)
            self.weights[mean] = raw.mean(axis=0).astype(np.float32)
            self.weights[scale] = np.full(1, 1 / spread, np.float32)
        self._counts |= {"stage": self._counts["stage"] + 1, "steps": 0}
        self._stage, self.finished = None, self._counts["stage"] == self.stages

    def encoder(self) -> Encoder:
        own = {key: x for key, x in self.weights.items() if not key.startswith("forward.")}
        return Encoder(self.setup.env.observations, self._parts, own)

    def codes(self) -> Array:
        """Of all stored views."""
        encoder, views = self.encoder(), self.walks.views
        chunks = (views[start : start + CHUNK] for start in range(0, views.shape[0], CHUNK))
        return np.concatenate([encoder.codes_of(chunk) for chunk in chunks])

    def policy(self) -> StoredPolicy:
        env = self.setup.env
        return Idle(env.observations, env.actions, self.encoder() if self.weights else None)

    def state(self) -> dict[str, Any]:
        return {
            "walks": self.walks.state(),
            "weights": self.weights,
            "counts": dict(self._counts),
            "stage": self._stage.parameters.state() if self._stage else None,
            "rng": self.rng.bit_generator.state,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.walks.restore(state["walks"])
        self.weights, self._counts = dict(state["weights"]), dict(state["counts"])
        self.finished = self._counts["stage"] == self.stages
        if state["stage"]:
            self._stage = self.begin_stage(self._counts["stage"], self.rng)
            self._stage.parameters.restore(state["stage"])
        self.rng.bit_generator.state = state["rng"]


class Pclast(LatentLearner):
    stages = 3
    settings: PclastSettings
    _planner: LatentPlanner | None = None

    def begin_stage(self, number: int, rng: np.random.Generator) -> Stage:
        if not number:
            return super().begin_stage(number, rng)
        return (Map, Forward)[number - 1](self.settings, self.walks, self.codes(), rng)

    def policy(self) -> StoredPolicy:
        if not self.finished:
            return super().policy()
        if self._planner is None:
            # The graphs are no part of the state, so that `resume` can change the planner's keys.
            settings, steps, seed = self.settings, self.walks.steps, self.setup.seed
            places = self.codes()[:, settings.latent :]
            self._planner = LatentPlanner(
                self.setup.env.actions,
                self.encoder(),
                {key: x for key, x in self.weights.items() if key.startswith("forward.")},
                tuple(Graph.of(places, steps, nodes, seed) for nodes in settings.clusters),
                settings.planner,
            )
        return self._planner
