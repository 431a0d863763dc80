"""A task on a URDF of your own. It runs on the simulator and on the robot in robot.yaml alike."""

import numpy as np
from gymnasium.spaces import Box
from rollyard.envs.bullet import BulletBody, Servo
from rollyard.envs.task import Task, TaskEnv

DT, SPEED, TRAVEL = 0.05, 1.5, 0.8


class Pointing(Task):
    """Turn both joints to a goal. Actions move the servos' targets."""

    observation_space = Box(-np.inf, np.inf, (4,))
    action_space = Box(-1, 1, (2,))
    horizon = 30
    sensors = ("position",)

    def __init__(self, size):
        self.goal = np.zeros((size, 2))

    def reset(self, ids, rngs):
        self.goal[ids] = [rng.uniform(-0.6, 0.6, 2) for rng in rngs]
        return np.zeros((len(ids), 2)), None

    def rest_command(self, position):
        return position

    def command(self, action, readings):
        return np.clip(readings["command"] + SPEED * DT * action, -TRAVEL, TRAVEL)

    def observe(self, readings):
        position = readings["position"]
        return np.hstack([self.goal - position, readings["command"] - position], dtype=np.float32)

    def miss(self, readings):
        return np.linalg.norm(self.goal - readings["position"], axis=1)

    def reward(self, before, action, after):
        return -self.miss(after)

    def measures(self, readings):
        return {"success": self.miss(readings) < 0.05}


def make_env(num_envs, **options):
    body = BulletBody("pointer.urdf", num_envs, dt=DT, tip="point", servo=Servo(lag=0.04))
    return TaskEnv(Pointing(num_envs), body, **options)
