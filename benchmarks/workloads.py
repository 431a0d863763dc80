"""Environments of any size, for `everything.py`. The peers import this too."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

ACTIONS, HORIZON = 6, 200


class Drift(gymnasium.Env):
    """A linear system that costs next to nothing, so that the learner is what gets timed."""

    def __init__(self, width=10, discrete=False):
        self.observation_space = Box(-np.inf, np.inf, (width,), np.float32)
        self.action_space = Discrete(ACTIONS) if discrete else Box(-1, 1, (ACTIONS,), np.float32)
        self._effect = np.random.default_rng(0).normal(0, 0.1, (ACTIONS, width)).astype(np.float32)
        self._discrete = discrete

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._x = self.np_random.standard_normal(self._effect.shape[1], np.float32)
        self._steps = 0
        return self._x, {}

    def step(self, action):
        push = self._effect[action] if self._discrete else np.float32(action) @ self._effect
        self._x, self._steps = 0.99 * self._x + push, self._steps + 1
        return self._x, -float(self._x @ self._x), False, self._steps >= HORIZON, {}


class Camera(Drift):
    """The same, seen as a picture whose rows show the state."""

    def __init__(self, width=64):
        super().__init__(width)
        self.observation_space = Box(0, 255, (width, width, 3), np.uint8)

    def _picture(self, x):
        shades = (128 + 32 * x).clip(0, 255).astype(np.uint8)
        return np.broadcast_to(shades[:, None, None], self.observation_space.shape)

    def reset(self, *, seed=None, options=None):
        x, info = super().reset(seed=seed)
        return self._picture(x), info

    def step(self, action):
        x, *rest = super().step(action)
        return self._picture(x), *rest


def chain_urdf(joints):
    """An arm of equal links, whose axes alternate."""
    inertial = (
        '<inertial><origin xyz="0 0 0.025"/><mass value="0.05"/>'
        '<inertia ixx="1e-4" iyy="1e-4" izz="1e-4" ixy="0" ixz="0" iyz="0"/></inertial>'
    )
    parts = [f'<link name="l{i}">{inertial}</link>' for i in range(joints + 1)]
    parts += [
        f'<joint name="j{i}" type="revolute"><parent link="l{i}"/><child link="l{i + 1}"/>'
        f'<origin xyz="0 0 0.05"/><axis xyz="{i % 2} {1 - i % 2} 0"/>'
        '<limit lower="-1" upper="1" effort="5" velocity="3"/></joint>'
        for i in range(joints)
    ]
    return f'<robot name="chain">{"".join(parts)}</robot>'


def chain(num_envs, urdf, **options):
    """Bring such an arm's tip to a point."""
    from rollyard.envs.bullet import BulletBody
    from rollyard.envs.task import Task, TaskEnv

    body = BulletBody(urdf, num_envs, dt=0.02, substeps=2)
    joints = len(body.joints)

    class Reach(Task):
        observation_space, action_space = Box(-9, 9, (joints + 3,)), Box(-1, 1, (joints,))
        horizon, sensors = HORIZON, ("position", "tip")

        def reset(self, ids, rngs):
            return np.zeros((len(ids), joints)), None

        def observe(self, readings):
            return np.hstack([readings["position"], readings["tip"]], dtype=np.float32)

        def reward(self, before, action, after):
            return -np.linalg.norm(after["tip"] - 0.1, axis=1)

    return TaskEnv(Reach(), body, **options)
