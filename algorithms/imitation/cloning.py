"""Behaviour cloning, and DAgger as cloning on data that keeps growing."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
from torch import Tensor
from torch.nn.functional import cross_entropy

from ...envs.body import Array
from ...envs.fragment import Fragment
from ..demonstrations import adopted
from ..experts import Advised
from ..learner import Request, Setup
from ..neural import NeuralLearner
from ..policy import Actor
from ..privileged import with_width
from ..tape import taped
from .settings import CloningSettings, DaggerSettings

MAX_GRAD_NORM = 1.0


class Examples:
    """Steps in the order in which they were taken. `starts` marks where an unbroken run begins."""

    def __init__(self, state_size: int) -> None:
        self._state_size = state_size
        self.rows: dict[str, Array] = {}

    def add(self, fragments: Sequence[Fragment]) -> None:
        parts = [self.rows] if self.rows else []
        for f in fragments:
            starts = np.roll(f.terminated | f.truncated, 1, axis=0)
            starts[0] = True
            state = f.state[..., : self._state_size]
            columns = {"obs": f.obs, "state": state, "choice": f.choice, "starts": starts}
            parts.append({name: x.swapaxes(0, 1)[f.valid.T] for name, x in columns.items()})
        if parts:
            self.rows = {name: np.concatenate([x[name] for x in parts]) for name in parts[0]}

    def runs(self) -> Array:
        """The first row of each run, and the row after its last."""
        return np.array(list(pairwise([*self.rows["starts"].nonzero()[0], len(self.rows["obs"])])))

    def state(self) -> dict[str, Array]:
        return self.rows

    def restore(self, state: dict[str, Array]) -> None:
        self.rows = dict(state)


class Cloning(NeuralLearner):
    def __init__(self, settings: CloningSettings, setup: Setup) -> None:
        env, self.settings = setup.env, settings
        super().__init__(setup, Actor(setup.policy, env.observations, env.actions, settings.squash))
        initial = self.actor.network.initial_weights(self.rng, 1.0, 0.1)
        self.actor_parameters = self.trainable("actor", initial)
        self.examples = Examples(self.actor.state_size)
        self.remember([adopted(fragment, self.actor) for fragment in setup.data])

    def remember(self, fragments: Sequence[Fragment]) -> None:
        self.observe(fragments)
        self.examples.add(fragments)

    def request(self) -> Request | None:
        return None

    def update(self, fragments: Sequence[Fragment], progress: float) -> dict[str, float]:
        settings, total = self.settings, 0.0
        runs = self.examples.runs() if self.actor.network.memory_size else None
        for _ in range(settings.gradient_steps):
            loss = self._loss(*(self._single_steps() if runs is None else self._sequences(runs)))
            self.actor_parameters.descend(loss, settings.lr * (1 - progress), MAX_GRAD_NORM)
            total += loss.item()
        self.updates += 1
        return {"imitation_loss": total / settings.gradient_steps}

    def _single_steps(self) -> tuple[Tensor, Array]:
        """The dense layers' input and the expert's choices."""
        rows = self.examples.rows
        drawn = self.rng.integers(len(rows["obs"]), size=self.settings.batch)
        x = self.inputs(rows["obs"][drawn], rows["state"][drawn])
        features = self.actor.network.encode(self.ops, self.actor_parameters.weights, x)
        return features, rows["choice"][drawn]

    def _sequences(self, runs: Array) -> tuple[Tensor, Array]:
        """The same along whole runs, each from the memory with which it began."""
        rows = self.examples.rows
        count = -(-self.settings.batch * len(runs) // len(rows["obs"]))
        first, end = runs[self.rng.integers(len(runs), size=count)].T
        wanted = first[:, None] + np.arange((end - first).max())
        exists = (wanted < end[:, None]).ravel()
        drawn = np.minimum(wanted, end[:, None] - 1)
        x = self.inputs(rows["obs"][drawn], rows["state"][drawn])
        memory = self.tensor(rows["state"][first, self.actor.history_size :])
        weights = self.actor_parameters.weights
        features, _ = self.unroll(weights, x, memory, x.new_zeros(x.shape[:2]))
        return features[exists], rows["choice"][drawn.ravel()[exists]]

    def _loss(self, features: Tensor, choices: Array) -> Tensor:
        actor, choice = self.actor, self.tensor(choices)
        output = taped(actor.network, self.actor_parameters.weights, features)
        loss = output.new_zeros(())
        if count := actor.actions.continuous:
            values = output[:, :count].tanh() if actor.squash == "tanh" else output[:, :count]
            loss = (values - choice[:, :count]).square().mean()
        for column, span in enumerate(actor.scores, count):
            loss = loss + cross_entropy(output[:, span], choice[:, column].long())
        return loss


class Dagger(Cloning):
    settings: DaggerSettings

    def __init__(self, settings: DaggerSettings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.parts["examples"] = self.examples

    def request(self) -> Request:
        settings = self.settings
        assert self.setup.expert
        policy = Advised(self.policy(), self.setup.expert, settings.takeover_decay**self.updates)
        return Request(policy, -(-settings.collect // self.setup.envs), version=self.updates)

    def update(self, fragments: Sequence[Fragment], progress: float) -> dict[str, float]:
        actor = self.actor
        labelled = [replace(f, choice=actor.encode(f.extras["expert"])) for f in fragments]
        self.remember([with_width(fragment, actor.observations.size) for fragment in labelled])
        return super().update(fragments, progress)
