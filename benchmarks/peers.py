"""Stable-Baselines3, SBX and RLlib at the settings that the benchmarks compare with.

This file runs in the peers' own environment and imports nothing from Rollyard:

    python peers.py FUNCTION '{"argument": ...}'

It prints the function's result as JSON on the last line.
"""

import importlib
import json
import sys
import time

STARTED = time.perf_counter()
PPO_BATCH = 4096

# RL Zoo's hyperparams/ppo.yml and sac.yml. Anything not listed is the library's default.
ZOO = {
    ("Hopper-v5", "PPO"): {
        "n_steps": 512, "batch_size": 32, "n_epochs": 5, "learning_rate": 9.808e-5,
        "gamma": 0.999, "gae_lambda": 0.99, "ent_coef": 2.295e-3, "vf_coef": 0.836,
        "max_grad_norm": 0.7, "log_std_init": -2,
    },
    ("HalfCheetah-v5", "PPO"): {
        "n_steps": 512, "batch_size": 64, "n_epochs": 20, "learning_rate": 2.0633e-5,
        "gamma": 0.98, "gae_lambda": 0.92, "clip_range": 0.1, "ent_coef": 4.02e-4,
        "vf_coef": 0.581, "max_grad_norm": 0.8, "log_std_init": -2,
    },
    ("AntBulletEnv-v0", "PPO"): {
        "envs": 16, "n_steps": 512, "batch_size": 128, "n_epochs": 20, "learning_rate": 3e-5,
        "gae_lambda": 0.9, "clip_range": 0.4, "use_sde": True, "sde_sample_freq": 4,
        "log_std_init": -1,
    },
    ("Hopper-v5", "SAC"): {"learning_starts": 10_000},
    ("HalfCheetah-v5", "SAC"): {"learning_starts": 10_000},
    ("AntBulletEnv-v0", "SAC"): {
        "learning_rate": 7.3e-4, "buffer_size": 300_000, "gamma": 0.98, "tau": 0.02,
        "train_freq": 8, "gradient_steps": 8, "learning_starts": 10_000, "use_sde": True,
        "policy_kwargs": {"log_std_init": -3, "net_arch": [400, 300]},
    },
}  # fmt: skip


def library(peer, threads):
    import torch

    torch.set_num_threads(threads)
    return importlib.import_module({"sb3": "stable_baselines3", "sbx": "sbx"}[peer])


def activation(peer, name):
    if peer == "sbx":
        return getattr(importlib.import_module("flax.linen"), name.lower())
    return getattr(importlib.import_module("torch.nn"), name)


def vector_env(env, count, seed=0, processes=False):
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

    if "Bullet" in env:
        importlib.import_module("pybullet_envs_gymnasium")
    return make_vec_env(env, count, seed, vec_env_cls=SubprocVecEnv if processes else DummyVecEnv)


def steady_rate(advance, seconds, clock=time.perf_counter):
    """Units of work per second, after two calls that absorb compilation and start-up."""
    advance(), advance()
    start, done = clock(), 0
    while clock() - start < seconds:
        done += advance()
    return done / (clock() - start)


def cost(advance, seconds=3):
    """Processor seconds for each unit of work."""
    return 1 / steady_rate(advance, seconds, time.process_time)


def drift_cost(
    peer, algorithm, width, hidden, envs, buffer=0, batch=32, minibatch=256, epochs=1, wall=False
):
    """Seconds for a step of PPO, or an update of the others, on `workloads.Drift`.

    They are the processor's, or else the `wall` clock's. SB3 and SBX take a GPU if there is one.
    """
    from workloads import Drift

    keys = {"width": width, "discrete": algorithm == "DQN"}
    if peer == "rllib":
        from ray import tune

        library("sb3", 1)
        tune.register_env("drift", lambda _: Drift(**keys))
        trainer = rllib_ppo("drift", 0, envs, batch, minibatch, epochs, hidden).build_algo()
        return cost(lambda: trainer.train()["env_runners"]["num_env_steps_sampled"])
    from stable_baselines3.common.env_util import make_vec_env

    shape = {"net_arch": [hidden, hidden]}
    if algorithm == "PPO":
        shape["activation_fn"] = activation(peer, "Tanh")
        settings = {"n_steps": batch // envs, "n_epochs": epochs}
    else:
        settings = {"train_freq": batch // envs, "gradient_steps": batch, "buffer_size": buffer}
        settings["learning_starts"] = 0
    model = getattr(library(peer, 1), algorithm)(
        "MlpPolicy",
        make_vec_env(Drift, envs, env_kwargs=keys),
        batch_size=minibatch,
        policy_kwargs=shape,
        **settings,
    )
    if buffer:
        model.replay_buffer.full = True
        model.replay_buffer.observations += 1
        model.replay_buffer.next_observations += 1

    def advance():
        model.learn(batch, reset_num_timesteps=False)
        return batch

    return 1 / steady_rate(advance, 2) if wall else cost(advance)


def ppo_speed(peer, envs, minibatch, epochs, seconds, threads=1, processes=False):
    """Environment steps per second of PPO on Swimmer-v5."""
    if peer == "rllib":
        return rllib_ppo_speed(envs, minibatch, epochs, seconds)
    model = library(peer, threads).PPO(
        "MlpPolicy",
        vector_env("Swimmer-v5", envs, processes=processes),
        n_steps=PPO_BATCH // envs,
        batch_size=minibatch,
        n_epochs=epochs,
        policy_kwargs={"net_arch": [64, 64], "activation_fn": activation(peer, "Tanh")},
    )

    def advance():
        model.learn(PPO_BATCH, reset_num_timesteps=False)
        return PPO_BATCH

    return steady_rate(advance, seconds)


def rllib_ppo(env, runners, envs, batch, minibatch, epochs, hidden=64):
    from ray.rllib.algorithms.ppo import PPOConfig
    from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

    network = DefaultModelConfig(
        fcnet_hiddens=[hidden, hidden], fcnet_activation="tanh", vf_share_layers=False
    )
    return (
        PPOConfig()
        .environment(env)
        .env_runners(num_env_runners=runners, num_envs_per_env_runner=envs // max(runners, 1))
        .training(train_batch_size_per_learner=batch, minibatch_size=minibatch, num_epochs=epochs)
        .rl_module(model_config=network)
    )


def tune_sweep(trials, steps, envs, batch, minibatch, epochs):
    """Identical PPO trials on stock Tune, a core each, logging to offline W&B."""
    import os

    from ray import tune
    from ray.air.integrations.wandb import WandbLoggerCallback

    os.environ["WANDB_MODE"] = "offline"
    results = tune.Tuner(
        "PPO",
        param_space=rllib_ppo("CartPole-v1", 0, envs, batch, minibatch, epochs),
        tune_config=tune.TuneConfig(num_samples=trials),
        run_config=tune.RunConfig(
            stop={"training_iteration": steps // batch},
            callbacks=[WandbLoggerCallback(project="peer")],
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=True),
            verbose=0,
        ),
    ).fit()
    assert len(results) == trials and not results.errors
    return trials


def rllib_ppo_speed(envs, minibatch, epochs, seconds):
    algorithm = rllib_ppo("Swimmer-v5", 2, envs, PPO_BATCH, minibatch, epochs).build_algo()
    rate = steady_rate(lambda: algorithm.train()["env_runners"]["num_env_steps_sampled"], seconds)
    algorithm.stop()
    return rate


def sac_speed(peer, seconds, threads=2):
    """SAC updates per second on HalfCheetah-v5: 256x256, batch 256, 64 updates per 64 steps."""
    model = library(peer, threads).SAC(
        "MlpPolicy", vector_env("HalfCheetah-v5", 8), train_freq=8, gradient_steps=64
    )

    def advance():
        model.learn(256, reset_num_timesteps=False)
        return 256

    return steady_rate(advance, seconds)


def zoo_model(peer, algorithm, env, threads):
    from stable_baselines3.common.vec_env import VecNormalize

    module = library(peer, threads)
    settings = dict(ZOO[env, algorithm])
    training = vector_env(env, settings.pop("envs", 1))
    if algorithm == "PPO":
        training = VecNormalize(training, gamma=settings.get("gamma", 0.99))
        settings["policy_kwargs"] = {
            "net_arch": [256, 256],
            "activation_fn": activation(peer, "ReLU"),
            "ortho_init": False,
            "log_std_init": settings.pop("log_std_init"),
        }
    return getattr(module, algorithm)("MlpPolicy", training, seed=0, **settings)


def learning_curve(peer, algorithm, env, seconds, target, threads=1, every=15):
    """Rows of (seconds, steps, score). Start-up is on the clock; evaluation is not."""
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.vec_env import VecNormalize, sync_envs_normalization

    model = zoo_model(peer, algorithm, env, threads)
    scoring = vector_env(env, 5, seed=1000)
    if algorithm == "PPO":
        scoring = VecNormalize(scoring, training=False, norm_reward=False)
    rows, paused = [], 0.0

    def keep_going(_locals, _globals):
        nonlocal paused
        now = time.perf_counter()
        clock = now - STARTED - paused
        if clock < min(every * (len(rows) + 1), seconds):
            return True
        if algorithm == "PPO":
            sync_envs_normalization(model.get_env(), scoring)
        score = float(evaluate_policy(model, scoring, 5)[0])
        rows.append({"seconds": round(clock, 1), "steps": model.num_timesteps, "score": score})
        paused += time.perf_counter() - now
        return clock < seconds and score < target

    model.learn(10**9, keep_going)
    return rows


if __name__ == "__main__":
    print("\n" + json.dumps(globals()[sys.argv[1]](**json.loads(sys.argv[2]))))
