"""The one rollout loop, for training and evaluation, on simulators and robots."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from math import isfinite, isnan

import numpy as np

from ..envs.batch import BatchEnv
from ..envs.body import Array
from ..envs.fragment import SIMULATED, Fragment
from ..tracking.errors import TrainingError
from .learner import Request

LONGEST_EPISODE = 100_000
"""A whole episode is truncated here, so that an environment without a time limit cannot hang."""


class Rollout:
    """Runs policies in a batch of environments, and keeps its place between requests."""

    def __init__(
        self, env: BatchEnv, seed: Sequence[int] = (0,), first_env: int = 0, source: str = SIMULATED
    ) -> None:
        """Rollouts of one run share `seed` and differ in `first_env`."""
        self.env, self._first_env, self._source = env, first_env, source
        self._all = np.arange(env.num_envs)
        # Consecutive seeds cannot collide, and 32 bits suit environments with older generators.
        base = int(np.random.SeedSequence(seed).generate_state(1)[0]) + first_env
        self._seeds: list[int] | None = ((base + self._all) % 2**32).tolist()
        self._rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=[first_env]))
        self._obs: Array | None = None
        self._secrets: Sequence[str] | None = None
        self._state = np.zeros((env.num_envs, 0), np.float32)
        self._return, self._length = np.zeros(env.num_envs), np.zeros(env.num_envs, int)

    def run(
        self,
        request: Request,
        record: bool = True,
        on_step: Callable[[], None] | None = None,
        restart: bool = True,
    ) -> Fragment:
        """Answer a request. Without `record`, the fragment holds only its `episodes`.

        Without `restart` it ends with the episodes, and leaves the reset, which takes a robot
        seconds, to the next request.
        """
        request = request.share(slice(self._first_env, self._first_env + self.env.num_envs))
        env, policy, whole = self.env, request.policy, request.steps is None
        running = np.arange(len(request.seeds)) if request.seeds is not None else self._all
        env.randomizer.ranges, env.streams.salt = request.ranges, request.salt
        # Nothing that an emulator knows may pass for privileged values.
        secrets = getattr(policy, "secrets", None) if self._source == SIMULATED else None
        fresh, self._secrets = whole or self._obs is None or secrets != self._secrets, secrets
        if fresh or self._obs is None:
            self._obs = self._restart(running, request.seeds or self._seeds)
            self._seeds, self._return[:], self._length[:] = None, 0, 0
            self._state = np.zeros_like(self._state)
        # The explorer's part of the state, which comes last, can differ between policies.
        if (missing := policy.state_size - self._state.shape[1]) > 0:
            self._state = np.pad(self._state, ((0, 0), (0, missing)))
        obs, state = self._obs, self._state[:, : policy.state_size].copy()
        valid = self._all < len(running)
        rows, extra_rows = [], []
        episodes: defaultdict[str, list[float]] = defaultdict(list)
        last = (request.steps or LONGEST_EPISODE) - 1
        for step in range(last + 1):
            action, next_state, extras = policy.act(obs, state, self._rng)
            ids = None if len(running) == env.num_envs else running
            env.disturbances.imposed = extras.get("push")
            next_obs, reward, terminated, truncated = env.advance(action, ids)
            next_obs = self._flat(next_obs)
            # One product finds any NaN. A mere overflow is let through by the closer look.
            if not isfinite(float(np.vdot(next_obs, next_obs)) + reward.dot(reward)):
                self._explain(running, action=action, observation=next_obs, reward=reward)
            if whole and step == last:
                truncated = valid
            self._return += reward
            self._length += 1
            if record or not step:
                rows.append((obs, state, action, reward, next_obs, terminated, truncated, valid))
                extra_rows.append(extras)
            if on_step:
                on_step()
            obs, state = next_obs, next_state
            ended = ((terminated | truncated) & valid).nonzero()[0]
            if not len(ended):
                continue
            self._note_episodes(ended, episodes)
            whole = whole or not restart
            if whole:
                valid = valid & ~(terminated | truncated)
                if not len(running := valid.nonzero()[0]):
                    break
            else:
                obs, state = self._restart(ended), state.copy()
                state[ended] = 0
        self._obs, self._state = None if whole else obs, state
        kept = slice(None if record else 0)
        obs, state, action, reward, next_obs, terminated, truncated, valid = (
            np.array(column)[kept] for column in zip(*rows, strict=True)
        )
        extras = {name: np.array([row[name] for row in extra_rows])[kept] for name in extra_rows[0]}
        return Fragment(
            obs=obs,
            state=state,
            choice=extras.pop("choice", action),
            action=action,
            reward=reward.astype(np.float32),
            next_obs=next_obs,
            terminated=terminated,
            truncated=truncated,
            valid=valid,
            fresh=fresh,
            first_env=self._first_env,
            version=request.version,
            source=self._source,
            extras=extras,
            episodes=dict(episodes),
        )

    def _restart(self, ids: Array, seeds: Sequence[int] | None = None) -> Array:
        obs = self._flat(self.env.restart(ids, seeds))
        self._explain(ids, first_observation=obs)
        return obs

    def abandon(self) -> None:
        """Have the next request begin new episodes."""
        self._obs = None

    def _flat(self, obs: Array) -> Array:
        flat = obs.reshape(len(obs), -1)
        if self._secrets is None:
            return flat.astype(self.env.observations.dtype)
        return np.hstack((flat, self.env.privileged(self._secrets)), dtype=np.float32)

    def _note_episodes(self, ended: Array, episodes: dict[str, list[float]]) -> None:
        figures = {"env": self._all + self._first_env, "return": self._return}
        figures |= {"length": self._length} | self.env.measures()
        if (ranges := self.env.randomizer.ranges) and self._source == SIMULATED:
            figures["probe_bound"], figures["probe_reach"] = self.env.randomizer.probes.T
            figures["probe_score"] = np.nan_to_num(figures.get(ranges.score, 0.0 * self._all))
        for name, values in figures.items():
            # NaN stands for a measure that an environment did not report.
            if known := [
                value for value in values[ended].astype(float).tolist() if not isnan(value)
            ]:
                episodes[name] += known
        self._return[ended] = self._length[ended] = 0

    def _explain(self, running: Array, **arrays: Array) -> None:
        """If a value is not finite, raise an error that names the first."""
        for name, array in arrays.items():
            faults = np.argwhere(~np.isfinite(array[running]))
            if not len(faults):
                continue
            row, *column = faults[0].tolist()
            index = running[row]
            drawn = {k: v[index].round(6).tolist() for k, v in self.env.randomizer.values.items()}
            raise TrainingError(
                f"the {'policy' if name == 'action' else 'environment'} gave a NaN or infinite "
                f"{name.replace('_', ' ')}{column or ''} at step {self._length[index] + 1} "
                f"of an episode in environment {self._first_env + index}"
                + (f", with {drawn}" if drawn else "")
            )
