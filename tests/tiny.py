"""Tiny environments with known answers. Experiments name them as `tiny:Name`."""

import os
import time
from dataclasses import dataclass
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from rollyard.algorithms.controller import ControllerSettings
from rollyard.algorithms.stored import StoredPolicy
from rollyard.envs.body import Body, Parameter
from rollyard.envs.spec import ActionLayout, ObservationLayout
from rollyard.envs.task import Task, TaskEnv


class Tiny(gymnasium.Env):
    observation_space = Box(-1, 1, (1,))
    action_space = Box(-1, 1, (1,))
    horizon = 5

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        self.obs = self.draw()
        return self.obs, {}

    def step(self, action):
        assert self.action_space.contains(action), action
        reward = self.reward(action)
        self.t += 1
        self.obs = self.draw()
        return self.obs, float(reward), False, self.t >= self.horizon, {}

    def draw(self):
        return self.np_random.uniform(-1, 1, 1).astype(np.float32)

    def reward(self, action):
        return 1.0


class Echo(Tiny):
    """Repeat an observation near 1000 as an action in [0, 5]. The best return is 5."""

    observation_space = Box(999, 1001, (1,))
    action_space = Box(0, 5, (1,))

    def draw(self):
        return 1000 + super().draw()

    def reward(self, action):
        return 1 - abs(action[0] - (2.5 + 1.5 * (self.obs[0] - 1000)))


class Match(Tiny):
    """Name the observed option. The best return is 5."""

    observation_space = Discrete(3)
    action_space = Discrete(3, start=1)

    def draw(self):
        return self.np_random.integers(3)

    def reward(self, action):
        return action == self.obs + 1


class Mixed(Tiny):
    """Dictionaries of boxes and choices on both sides. The best return is 10."""

    observation_space = Dict(level=Box(-1, 1, (1,)), switch=Discrete(2))
    action_space = Dict(buttons=MultiDiscrete([2, 3]), dial=Box(-2, 2, (1,)))

    def draw(self):
        return {"level": super().draw(), "switch": self.np_random.integers(2)}

    def reward(self, action):
        pressed = action["buttons"].tolist() == [self.obs["switch"], 2]
        return pressed + 1 - abs(action["dial"][0] - self.obs["level"][0])


class Recall(Tiny):
    """Name at the fourth step the sign shown only at the first. Guessing earns 0.5, memory 1."""

    action_space = Discrete(2)
    horizon = 4

    def draw(self):
        if self.t == 0:
            self.cue = self.np_random.integers(2)
        return np.array([(2 * self.cue - 1) * (self.t == 0)], np.float32)

    def reward(self, action):
        return self.t == 3 and action == self.cue


class Spot(Tiny):
    """Say in which half of a picture the bright spot is. The best return is 5."""

    observation_space = Box(0, 255, (12, 12, 3), np.uint8)
    action_space = Discrete(2)

    def draw(self):
        image = np.zeros((12, 12, 3), np.uint8)
        self.side, row = self.np_random.integers(2), self.np_random.integers(10)
        image[row : row + 3, 8 * self.side : 8 * self.side + 3] = 255
        return image

    def reward(self, action):
        return action == self.side


class SpotDial(Spot):
    action_space = Tiny.action_space

    def reward(self, action):
        return (2 * self.side - 1) * action[0]


class Constant(Tiny):
    """Reward 1 until a time limit, so the value at a discount of 0.9 is 10."""

    def draw(self):
        return np.zeros(1, np.float32)


class Counter(Tiny):
    observation_space = Box(0, 5, (1,))

    def draw(self):
        return np.array([self.t], np.float32)


class Ending(Counter):
    def step(self, action):
        obs, reward, _, ended, info = super().step(action)
        return obs, reward, ended, False, info


class Bits(gymnasium.Env):
    """Flip bits to match a goal, with a reward only on a match (Andrychowicz et al., 2017)."""

    SIZE = 10
    observation_space = Dict(achieved_goal=Box(0, 1, (SIZE,)), desired_goal=Box(0, 1, (SIZE,)))
    action_space = Discrete(SIZE)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bits, self.goal = self.np_random.integers(2, size=(2, self.SIZE)).astype(np.float32)
        self.t = 0
        return {"achieved_goal": self.bits, "desired_goal": self.goal}, {}

    def step(self, action):
        self.bits, self.t = self.bits.copy(), self.t + 1
        self.bits[action] = 1 - self.bits[action]
        reward = float(self.compute_reward(self.bits, self.goal, {}))
        obs = {"achieved_goal": self.bits, "desired_goal": self.goal}
        return obs, reward, reward == 0, self.t >= self.SIZE, {"is_success": reward == 0}

    def compute_reward(self, achieved, desired, info):
        return (achieved == desired).all(axis=-1) - 1.0


class Faulty(Echo):
    """Goes wrong after `after` steps of its life."""

    def __init__(self, fault, after=150):
        self.fault, self.left = fault, after

    def step(self, action):
        obs, reward, *rest = super().step(action)
        self.left -= 1
        if self.left < 0:
            if self.fault == "raise":
                raise RuntimeError("the gearbox broke")
            if self.fault == "exit":
                os._exit(1)
            obs = obs * np.nan if self.fault == "obs" else obs
            reward = {"reward": np.nan, "huge": 1e38}.get(self.fault, reward)
        return obs, reward, *rest


class Quirky(Tiny):
    """Reads a file at each reset, refuses to draw, and mentions success only when it has it."""

    def __init__(self, render_mode=None, first=0.0):
        assert render_mode is None
        self.first = first

    def reset(self, *, seed=None, options=None):
        assert Path("tiny.py").exists()
        obs, info = super().reset(seed=seed)
        self.lucky = self.np_random.random() < 0.3
        return obs + self.first, info

    def step(self, action):
        obs, _, _, ended, _ = super().step(action)
        won = self.lucky and ended
        return obs, float(won), not self.lucky, ended, {"success": True} if won else {}


class Slow(Echo):
    """Takes its time over each step and over closing, and leaves a note when it has closed."""

    def __init__(self, notes, step=0.0, closing=0.0):
        self.notes, self.pause, self.closing, self.used = Path(notes), step, closing, False

    def step(self, action):
        self.used = True
        time.sleep(self.pause)
        return super().step(action)

    def close(self):
        if self.used:
            time.sleep(self.closing)
            (self.notes / f"closed-{os.getpid()}-{id(self)}").touch()


class Drifting(Task):
    """Cancel a force that only shows in where the last action took the point."""

    observation_space, action_space = Box(-np.inf, np.inf, (2,)), Box(-1, 1, (1,))
    horizon, sensors = 8, ("position",)

    def reset(self, ids, rngs):
        return np.zeros((len(ids), 1)), None

    def observe(self, readings):
        return np.hstack((readings["position"], readings["command"]), dtype=np.float32)

    def reward(self, before, action, after):
        return -np.abs(after["position"][:, 0])

    def measures(self, readings):
        error = np.abs(readings["position"][:, 0])
        return {"error": error, "success": error < 0.3}


class Pushed(Body):
    """Its position is the last command, within [-1, 1], plus a `bias`."""

    dt, joints = 0.1, ["slide"]

    def __init__(self, size):
        self.size, self.parameters = size, {"bias": Parameter.of(0, "m", minimum=-np.inf)}
        self.bias, self.position = np.zeros((2, size, 1))

    def set(self, name, ids, values):
        self.bias[ids] = values

    def reset(self, ids, position, velocity=None):
        self.position = self.position.copy()
        self.position[ids] = position

    def step(self, command, ids=None):
        self.position = command.clip(-1, 1) + self.bias

    def read(self):
        return {"position": self.position}


def drifting(num_envs, **options):
    return TaskEnv(Drifting(), Pushed(num_envs), **options)


@dataclass(frozen=True)
class Linear(StoredPolicy):
    observations: ObservationLayout
    actions: ActionLayout
    gain: float
    shift: float

    def trace(self, ops, obs, state):
        return (obs - 1000.0) * self.gain + self.shift, state

    def act(self, obs, state, rng=None):
        return *self.trace(None, obs, state), {}


class Repeater(ControllerSettings):
    """A controller for `Echo`, which is perfect with its defaults."""

    gain: float = 1.5
    shift: float = 2.5

    def controller(self, setup):
        return Linear(setup.env.observations, setup.env.actions, self.gain, self.shift)


@dataclass(frozen=True)
class Rememberer(StoredPolicy):
    """Solves `Recall`."""

    observations: ObservationLayout
    actions: ActionLayout
    state_size = 1

    def act(self, obs, state, rng=None):
        return (state > 0).astype(np.float32), state + obs, {}


class Remembering(ControllerSettings):
    def controller(self, setup):
        return Rememberer(setup.env.observations, setup.env.actions)
