"""Tiny tasks for meta-learning and for guided policy search."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box
from rollyard.envs.body import Body
from rollyard.envs.guidance import Guidance
from rollyard.envs.task import Task, TaskEnv


class HiddenGoal(gymnasium.Env):
    """The best action is 0.7 or -0.7, as shows only afterwards. A blind guess earns -0.49."""

    observation_space = action_space = Box(-1, 1, (1,), np.float32)

    def __init__(self, side=None):
        self.side = side

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.goal = 0.7 * (self.side or self.np_random.choice([-1, 1]))
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.float32([self.goal]), -(float(action[0] - self.goal) ** 2), True, False, {}


class Point(Body):
    dt, parameters = 0.2, {}

    def __init__(self, size):
        self.size, self.position = size, np.zeros((size, 2))

    def reset(self, ids, position, velocity=None):
        self.position[ids] = position

    def step(self, command, ids=None):
        self.position += self.dt * command

    def read(self):
        return {"position": self.position.copy()}


class Homing(Task):
    observation_space = action_space = Box(-1, 1, (2,), np.float32)
    horizon, sensors = 10, ("position",)
    offers = (Guidance(lambda obs, _, action: np.hstack((obs, 0.1 * action))),)

    def reset(self, ids, rngs):
        return np.array([rng.uniform(-1, 1, 2) for rng in rngs]), None

    def observe(self, readings):
        return readings["position"].astype(np.float32)

    def reward(self, before, action, after):
        return -self.measures(after)["error"]

    def measures(self, readings):
        return {"error": np.linalg.norm(readings["position"], axis=1)}


def homing(num_envs, **options):
    return TaskEnv(Homing(), Point(num_envs), **options)
