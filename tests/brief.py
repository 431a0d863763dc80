"""The reaching task with episodes of half a second, for tests that run in real time."""

from rollyard.envs.reach import arm_reach


def reach(num_envs):
    env = arm_reach(num_envs, arm="so101")
    env.task.horizon = 10
    return env
