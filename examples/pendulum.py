"""A task of your own on a model of your own: swing up a pendulum whose motor is too weak."""

import numpy as np
from gymnasium.spaces import Box
from rollyard.envs.mjcf import MujocoBody
from rollyard.envs.task import Task, TaskEnv


class SwingUp(Task):
    observation_space = Box(-np.inf, np.inf, (3,))
    action_space = Box(-1, 1, (1,))
    horizon = 150
    sensors = ("position", "velocity")

    def reset(self, ids, rngs):
        return np.array([rng.uniform(-np.pi, np.pi, 1) for rng in rngs]), None

    def observe(self, readings):
        angle = readings["position"]
        return np.hstack([np.cos(angle), np.sin(angle), readings["velocity"]], dtype=np.float32)

    def reward(self, before, action, after):
        return -np.cos(after["position"][:, 0]) - 0.01 * action[:, 0] ** 2

    def measures(self, readings):
        return {"success": np.cos(readings["position"][:, 0]) < -0.98}


def make_env(num_envs, **options):
    return TaskEnv(SwingUp(), MujocoBody("pendulum.xml", num_envs, substeps=3), **options)
