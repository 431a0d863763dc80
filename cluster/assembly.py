"""From an experiment to its learner: the algorithm's own, inside what the other sections add."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..algorithms.adaptive import Adaptive
from ..algorithms.experts import Random
from ..algorithms.fronts import Behind, Encoded, Fronted, Residual
from ..algorithms.learner import Learner, Setup
from ..algorithms.policy import NetworkPolicy
from ..algorithms.privileged import SIMULATORS_ONLY, Privileged, Secrets, Teacher, with_width
from ..algorithms.stored import StoredPolicy
from ..algorithms.wrapper import Wrapper
from ..envs.fragment import Fragment
from ..tracking.errors import UserError
from ..tracking.run import Run
from .experiment import Experiment
from .prior import PolicySource, controller_in, demonstrations, recorded
from .results import load_policy
from .worker import Evaluator


def check_learner(experiment: Experiment, setup: Setup) -> None:
    """Raise a `UserError` for any unmet need, without loading torch."""
    experiment.algorithm.check(_Assembly(experiment, setup, trial=True).setup)


def build_learner(experiment: Experiment, setup: Setup) -> Learner:
    return _Assembly(experiment, setup).build()


@contextmanager
def _under(key: str) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"{key}: {str(error).removeprefix(f'{key}: ')}") from None


class _Outermost(Wrapper):
    """Logs how much prior data there is, and refuses a state with other privileged values."""

    def __init__(self, inner: Learner, steps: int, secrets: list[str] | None) -> None:
        super().__init__(inner)
        self._figures, self._secrets = {"prior_steps": steps} if steps else {}, secrets

    def update(self, fragments: Sequence[Fragment], progress: float) -> dict[str, float]:
        return super().update(fragments, progress) | self._figures

    def state(self) -> dict[str, Any]:
        return super().state() | {"privileged": self._secrets}

    def restore(self, state: dict[str, Any]) -> None:
        if state.get("privileged") != self._secrets:
            raise UserError(
                "randomize: a checkpoint depends on its keys, so resume cannot change them"
            )
        super().restore(state)


class _Assembly:
    """Works inwards: each step notes a wrapper, and changes `setup` to what lies inside it."""

    def __init__(self, experiment: Experiment, setup: Setup, trial: bool = False) -> None:
        """A `trial` is only checked, so one demonstration does, unless a base is fitted to them."""
        self.experiment, self.setup, self._env = experiment, setup, setup.env
        self._prior, self._algorithm = experiment.prior, experiment.algorithm
        self._directory = Path(experiment.directory)
        self._wrappers: list[Callable[[Learner], Learner]] = []
        self._secret_names: list[str] | None = None
        self._fronts: list[Fronted] = []
        episodes = self._prior.episodes
        self._gather(min(episodes, 1) if trial and not self._prior.base else episodes)
        self._oppose()
        self._adapt()
        secrets = self._secrets()
        self._place_fronts()
        if secrets:
            env, width = self.setup.env, secrets.width - secrets.observations.size
            if secrets.for_actor:
                env = replace(env, observations=env.observations.with_part("privileged", width))
            self.setup = replace(self.setup, env=env, secrets=0 if secrets.for_actor else width)
        self._start = self._starting_policy(secrets)

    def build(self) -> Learner:
        learner = self._algorithm.learner()(self._algorithm, self.setup)
        if self._start:
            last = Run.open(self._path(self._prior.start)).checkpoints.last(("learner",))
            with _under("prior.start"):
                learner.start_from(self._start, last["learner"] if last else {})
        for wrap in reversed(self._wrappers):
            learner = wrap(learner)
        return _Outermost(learner, sum(part.steps for part in self.setup.data), self._secret_names)

    def _path(self, name: object) -> Path:
        return self._directory / Path(str(name)).expanduser()

    def _policy(self, key: str, source: PolicySource) -> StoredPolicy:
        controller = controller_in(source, self._directory, key)
        with _under(key):
            if controller:
                controller.check(self.setup)
                return controller.controller(self.setup)
            policy = load_policy(self._path(source))
            policy.require_fit(self._env)
        if self.experiment.robots and getattr(policy, "secrets", None) is not None:
            raise UserError(f"{key}: with robots, {SIMULATORS_ONLY}")
        return policy

    def _gather(self, episodes: int) -> None:
        prior, algorithm = self._prior, self._algorithm
        self.setup = replace(self.setup, data=recorded(prior.data, self._directory, self._env))
        data = list(self.setup.data)
        if algorithm.asks_expert:
            algorithm.require(bool(prior.expert), "prior.expert")
            algorithm.require(not (prior.base or prior.encoder), "no prior.base or prior.encoder")
        if prior.expert:
            expert = self._policy("prior.expert", prior.expert)
            self.setup = replace(self.setup, expert=expert)
            if episodes and not algorithm.asks_expert:
                recipe = self.experiment.recipe()
                data += demonstrations(expert, recipe, episodes, prior.randomness, self.setup)
        needed = algorithm.prior_data == "required"
        algorithm.require(bool(data) or not needed, "prior.data, or prior.expert with episodes")
        if data:
            if algorithm.prior_data == "unused" and not prior.base:
                raise UserError(
                    f"prior: {algorithm.name} cannot learn from data. Off-policy learners can. "
                    "Or clone the data with `bc`, and name that run as prior.start."
                )
            self.setup = replace(self.setup, data=data)

    def _oppose(self) -> None:
        if not (settings := self.experiment.adversary):
            return
        if self._algorithm.offline:
            raise UserError(
                f"adversary: {self._algorithm.name} takes no training steps to disturb. "
                "`rollyard eval --adversary` attacks the finished policy."
            )
        if self.experiment.robots:
            raise UserError("adversary: it disturbs only simulators, so the run cannot have robots")
        with closing(self.experiment.recipe().make(1)) as env:
            settings.check(env)
        self._wrappers.append(partial(settings.contest, setup=self.setup))

    def _adapt(self) -> None:
        if not (settings := self.experiment.adr):
            return
        if not (keys := list(self.experiment.randomize)):
            raise UserError("adr: it widens the ranges in `randomize`, which is empty")
        with closing(Evaluator(self.experiment.recipe())) as evaluator:
            measured = evaluator.play(Random(self._env.observations, self._env.actions), range(1))
        if settings.score not in measured:
            raise UserError(f"adr.score: this task does not measure {settings.score}")
        self._wrappers.append(partial(Adaptive, settings=settings, keys=keys))

    def _secrets(self) -> Secrets | None:
        if (who := self.experiment.policy.privileged) == "none":
            return None
        if who == "critic":
            self._algorithm.require(self._algorithm.privileged_critic, "no privileged critic")
        elif self.experiment.robots:
            raise UserError("policy.privileged: an actor that sees privileged values has no robots")
        elif self._algorithm.prior_data == "required" or self._algorithm.asks_expert:
            self._algorithm.require(False, "policy.privileged: none")
        names = tuple(sorted({key.partition("/")[0] for key in self.experiment.randomize}))
        with closing(self.experiment.recipe().make(1)) as env:
            env.restart(np.zeros(1, int))
            count = env.privileged(names).shape[1]
        if count == 1:
            raise UserError("policy.privileged: nothing is randomized, and the task hides nothing")
        layout = self._env.observations
        secrets = Secrets(names, layout, layout.size + count, who == "actor")
        self.setup = replace(
            self.setup, data=[with_width(f, secrets.width) for f in self.setup.data]
        )
        self._secret_names = list(names)
        self._wrappers.append(partial(Privileged, secrets=secrets))
        return secrets

    def _place_fronts(self) -> None:
        prior, env = self._prior, self._env
        unset = Random(env.observations, env.actions)
        if prior.base:
            if env.actions.choices:
                raise UserError("prior.base: only continuous actions can be corrected")
            base = self._policy("prior.base", prior.base)
            if getattr(base, "secrets", None) is not None:
                raise UserError(f"prior.base: {SIMULATORS_ONLY}")
            self._place(Residual(base, unset, env.observations, env.actions, prior.scale))
        if prior.encoder:
            with _under("prior.encoder"):
                encoder = load_policy(self._path(prior.encoder)).encoder()
            if encoder.layouts[0] != env.observations:
                raise UserError("prior.encoder: it learned on other observations than this env's")
            env = self.setup.env
            self._place(Encoded(encoder, unset, env.observations, env.actions))

    def _place(self, outline: Fronted) -> None:
        self._fronts.append(outline)
        data = list(map(outline.shown_inside, self.setup.data))
        self.setup = replace(self.setup, env=outline.inner_env(self.setup.env), data=data)
        self._wrappers.append(partial(Behind, outline=outline, has_data=bool(data)))

    def _starting_policy(self, secrets: Secrets | None) -> NetworkPolicy | None:
        if not self._prior.start:
            return None
        self._algorithm.require(self._algorithm.takes_start, "no prior.start (try prior.base)")
        with _under("prior.start"):
            policy = load_policy(self._path(self._prior.start))
            taught = secrets.names if secrets and secrets.for_actor else None
            if getattr(policy, "secrets", None) != taught:
                raise UserError("its actor and this one's would see other privileged values")
            if isinstance(policy, Teacher):
                policy = policy.inner
            for own in self._fronts:
                if not isinstance(policy, Fronted) or not replace(policy, inner=own.inner).same_as(
                    own
                ):
                    also = " and prior.scale" if isinstance(own, Residual) else ""
                    raise UserError(f"that run has to have this one's {own.key}{also}")
                policy = policy.inner
            if isinstance(policy, Fronted):
                raise UserError(f"that run has a {policy.key}, so this one needs the same")
            if not isinstance(policy, NetworkPolicy):
                raise UserError("that run's policy is no network. Name it as prior.base.")
            policy.require_fit(self.setup.env)
            policy.actor.require_layers(self.setup.policy)
        return policy
