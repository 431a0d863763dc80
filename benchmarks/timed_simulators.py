"""The bodies' cases of `everything.py`: a network's rollouts, beside the simulator alone."""

from functools import partial
from pathlib import Path

import numpy as np
from harness import HERE
from peers import cost
from workloads import chain_urdf


def sampling(env, size, **env_args):
    """The rollout, and its processor seconds for each step."""
    from rollyard.algorithms.learner import Request, Setup
    from rollyard.algorithms.rollout import Rollout
    from rollyard.cluster import load_experiment

    keys = {"env": env, "env_args": env_args, "directory": str(HERE), "algorithm": "ppo"}
    loaded = load_experiment(keys)
    rollout = Rollout(loaded.recipe().make(size))
    setup = Setup(rollout.env.describe(), size, loaded.policy)
    policy = loaded.algorithm.learner()(loaded.algorithm, setup).request().policy
    request = Request(policy, max(512 // size, 2))
    return rollout.env, cost(lambda: rollout.run(request).steps, 2)


def pybullet(large, peers):
    import pybullet as pb

    joints, size = (20, 1024) if large else (4, 64)
    (urdf := Path("chain.urdf").resolve()).write_text(chain_urdf(joints))
    env, ours = sampling("workloads:chain", size, urdf=str(urdf))
    driven, rng, body = list(range(joints)), np.random.default_rng(0), env.body
    motors = {"forces": [5] * joints}

    def advance():
        targets = rng.normal(0, 0.6, (size, joints)).clip(-1, 1).tolist()
        for (arm, world), target in zip(body._instances, targets, strict=True):
            pb.setJointMotorControlArray(
                arm, driven, pb.POSITION_CONTROL, target, **motors, physicsClientId=world
            )
        for world in body._worlds:
            pb.stepSimulation(world)
        for arm, world in body._instances:
            pb.getJointStates(arm, driven, world), pb.getLinkState(arm, joints - 1, 0, 1, world)
        return size

    return f"{joints} joints, {size} arms", "step", {"Rollyard": ours, "bare": cost(advance, 2)}


def mujoco(large, peers):
    import gymnasium
    from mujoco.batch import Batch

    size = 1024 if large else 64
    env, ours = sampling("HalfCheetah-v5", size)
    batch, rng = Batch(env.body.model, size, 1), np.random.default_rng(0)
    stock = gymnasium.make_vec("HalfCheetah-v5", 16, "sync")
    stock.reset(seed=0)

    def bare():
        batch.ctrl = rng.normal(0, 0.6, batch.ctrl.shape)
        batch.step(nstep=5)
        return size

    others = {"bare": cost(bare, 2)}
    others["Gymnasium"] = cost(lambda: len(stock.step(rng.normal(0, 0.6, (16, 6)))[0]), 2)
    return f"HalfCheetah, {size} environments", "step", {"Rollyard": ours, **others}


def gymnasium_env(large, peers):
    """The peer steps the same environments without a policy, and records nothing."""
    from gymnasium.vector import SyncVectorEnv
    from workloads import ACTIONS, Drift

    width, size = (100, 1024) if large else (10, 64)
    _, ours = sampling("workloads:Drift", size, width=width)
    stock, actions = SyncVectorEnv([partial(Drift, width)] * size), np.zeros((size, ACTIONS), "f")
    stock.reset(seed=0)
    other = cost(lambda: len(stock.step(actions)[0]), 2)
    return f"{width} values, {size} environments", "step", {"Rollyard": ours, "Gymnasium": other}


def own_body(name, sizes, env_args, large, peers):
    """The limit is the body's own step, under commands that the task gave."""
    env, ours = sampling(f"rollyard/{name}-v0", sizes[large], **env_args)
    commands, step = [], env.body.step
    env.body.step = lambda command, ids=None: commands.append(command.copy()) or step(command)
    env.reset(seed=0)
    for _ in range(10):
        env.step(env.action_space.sample())

    def bare():
        for command in commands:
            step(command), env.body.read()
        return len(commands) * env.num_envs

    what = f"{name}, {env.num_envs} environments"
    return what, "step", {"Rollyard": ours, "bare": cost(bare, 2)}


CASES = {
    "pybullet": pybullet,
    "mujoco": mujoco,
    "gymnasium": gymnasium_env,
    "cosserat": partial(own_body, "SoftReach", (64, 1024), {}),
    "peg": partial(own_body, "PegInsert", (64, 1024), {"engine": "exact"}),
}
