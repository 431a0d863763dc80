"""The smallest run of each family of learners, as a preset and overrides."""

import numpy as np
from rollyard.algorithms.privileged import Teacher
from rollyard.cluster import load_policy

ONCE, SMALL = "stop={updates: 1}", ("envs=2", "policy.hidden=[4]")
PPO = (*SMALL, ONCE, "algorithm={name: ppo, batch: 32, minibatch: 32}")
REPLAY = "batch: 8, buffer: 400, warmup: 8, collect: 16"
SOFT = ("soft-track", "env_args.seconds=0.2")
BABBLING = "samples: 24, sample_seconds: 0.05"
RUNS = {
    "ppo": ("arm-reach", *PPO, "policy.memory=gru", "policy.memory_size=2"),
    "sac": ("arm-reach", *SMALL, ONCE, f"algorithm={{name: sac, {REPLAY}}}"),
    "dqn": ("cartpole-dqn", *SMALL, ONCE, f"algorithm={{name: dqn, {REPLAY}, prioritized: true}}"),
    "cma": ("cartpole-dqn", "envs=4", ONCE, "policy={}", "algorithm=cma"),
    "rllib": ("cartpole-rllib-impala", *SMALL, ONCE),
    "teacher": ("arm-track", *PPO, "policy.privileged=actor", "adr={widen: 1, narrow: 0}"),
    "contest": ("arm-adversary", *PPO, "adversary.hidden=[4]"),
    "bc": ("arm-reach", *SMALL, ONCE, "algorithm=bc", "prior={expert: random, episodes: 1}"),
    "random": ("arm-reach", "algorithm=random"),
    "game": ("arm-game", "algorithm.penalty=infinite"),
    "pilco": ("arm-pilco", ONCE, "algorithm.iterations=2"),
    "mpc": ("arm-mpc", ONCE),
    "table": ("arm-tabular", ONCE, "env_args.joints=1", "algorithm=qlearning"),
    "search": ("peg-spiral", "env_args.seconds=1"),
    "residual": ("peg-dmp", *PPO, "prior.episodes=12"),
    "jacobian": SOFT,
    "curvature": (*SOFT, "algorithm=curvature"),
    "statics": (*SOFT, "stop={}", f"algorithm={{name: inverse, regressor: elm, {BABBLING}}}"),
    "local": (*SOFT, "stop={}", f"algorithm={{name: local, regions: 2, {BABBLING}}}"),
    "pclast": (
        "maze-hallway",
        "algorithm={name: pclast, samples: 600, features: 2, latent: 2, map_size: 2, batch: 8, "
        "hidden: [4], inverse_hidden: [4], map_hidden: [4], forward_hidden: [4], clusters: [2], "
        "encoder_updates: 2, map_updates: 2, forward_updates: 2}",
        "envs=4",
    ),
}


def actions(run):
    """What a run's policy does in a few steps of seeded observations."""
    policy, rng = load_policy(run), np.random.default_rng(0)
    policy = policy.inner if isinstance(policy, Teacher) else policy
    layout, state, taken = policy.layouts[0], np.zeros((2, policy.state_size), np.float32), []
    for _ in range(3):
        obs = rng.uniform(0, 2 if layout.dtype == np.uint8 else 0.1, (2, layout.size))
        action, state, _ = policy.act(obs.astype(layout.dtype), state)
        taken.append(action.tolist())
    return taken
