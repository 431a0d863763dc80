"""RLlib's learners in our loop, and our environments in stock RLlib."""

import inspect
import subprocess
import sys
import threading
from contextlib import closing
from dataclasses import asdict, replace

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from ray.rllib import algorithms
from ray.rllib.algorithms.impala.torch import impala_torch_learner
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.tune.registry import register_env
from rollyard.algorithms.learner import Setup
from rollyard.algorithms.onnx_ops import to_onnx
from rollyard.algorithms.registry import ALGORITHMS
from rollyard.algorithms.rollout import Rollout
from rollyard.cluster import evaluate, load_experiment, resume, train
from rollyard.cluster.local_ray import connected
from rollyard.envs.fragment import Fragment
from rollyard.tracking.checkpoints import Checkpoints, read_state, write_state
from rollyard.tracking.errors import UserError

ACTIONS = {
    "box": spaces.Box(-1.0, 3.0, (2,)),
    "discrete": spaces.Discrete(2, start=5),
    "several": spaces.MultiDiscrete([2, 3]),
    "mixed": spaces.Tuple((spaces.Box(-1.0, 1.0, (1,)), spaces.Discrete(2))),
    "unbounded": spaces.Box(-np.inf, np.inf, (1,)),
}


class Cue(gymnasium.Env):
    """Four times, answer a cue of 0 or 1. The best return is 4, and chance gives 2 or less."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,))

    def __init__(self, actions="box", images=False):
        self.action_space, self.images = ACTIONS[actions], images
        if images:
            self.observation_space = spaces.Box(0, 255, (8, 8), np.uint8)

    def observe(self):
        self.cue = self.np_random.integers(2)
        obs = np.array([10 + self.cue, self.np_random.normal()], np.float32)
        return np.zeros((8, 8), np.uint8) if self.images else obs

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = 4
        return self.observe(), {}

    def step(self, action):
        if isinstance(self.action_space, spaces.Box):
            reward = 1 - np.abs(action - 2 * self.cue).mean()
        else:
            reward = np.all(action == self.action_space.start + self.cue)
        self.left -= 1
        return self.observe(), float(reward), not self.left, False, {}


gymnasium.register("RllibCue-v0", Cue)

VTRACE = {
    "lr": [[0, 1e-2], [16_000, 0]],
    "train_batch_size_per_learner": 64,
    "rollout_fragment_length": 8,
}
SETTINGS = {
    "ppo": {"lr": 1e-2, "train_batch_size_per_learner": 128, "minibatch_size": 64, "num_epochs": 3},
    "impala": VTRACE | {"vf_share_layers": False},
    "appo": VTRACE
    | {"circular_buffer_num_batches": 2, "target_network_update_freq": 1, "use_kl_loss": True},
    "sac": {
        "actor_lr": 1e-2,
        "critic_lr": 1e-2,
        "initial_alpha": 0.05,
        "tau": 0.1,
        "train_batch_size_per_learner": 64,
        "rollout_fragment_length": 8,
        "training_intensity": 8,
        "num_steps_sampled_before_learning_starts": 64,
        "replay_buffer_config": {"capacity": 4000},
        "fusionnet_hiddens": [32],
        "fusionnet_activation": "relu",
    },
}


def experiment(name, actions="box", overrides=()):
    source = {
        "env": "RllibCue-v0",
        "env_args": {"actions": actions},
        "algorithm": {"name": f"rllib.{name}", "gamma": 0.5, **SETTINGS[name]},
        "policy": {"hidden": [16]},
        "envs": 8,
        "workers": 0,
        "threads": 1,
        "device": "cpu",
        "eval": {"video": False},
    }
    return load_experiment(source, overrides)


def build(name, actions="box", overrides=()):
    """A learner, and a rollout that answers its requests."""
    settings = experiment(name, actions, overrides)
    env = settings.recipe().make(settings.envs)
    setup = Setup(env.describe(), settings.envs, settings.policy, settings.seed, settings.device)
    settings.algorithm.check(setup)
    return settings.algorithm.learner()(settings.algorithm, setup), Rollout(env)


def practise(learner, rollout, rounds):
    for _ in range(rounds):
        figures = learner.update([rollout.run(learner.request())], 0.0)
    return figures


def return_after(learner, rollout, rounds):
    practise(learner, rollout, rounds)
    request = replace(learner.request(), policy=learner.policy(), steps=40)
    return np.mean(rollout.run(request).episodes["return"])


TINY_TASKS = [
    ("ppo", "box", 40),
    ("ppo", "several", 15),
    ("impala", "box", 250),
    ("impala", "discrete", 40),
    ("appo", "box", 150),
    ("appo", "several", 40),
    ("sac", "box", 40),
    ("sac", "discrete", 12),
]


@pytest.mark.parametrize(("name", "actions", "rounds"), TINY_TASKS)
def test_solves_a_tiny_task(name, actions, rounds):
    assert return_after(*build(name, actions), rounds) > 3.2


@pytest.mark.parametrize(
    ("name", "actions", "overrides"),
    [
        ("ppo", "box", {"policy.hidden": [16, 8], "policy.history": 3}),
        ("ppo", "box", {"algorithm.free_log_std": True, "policy.activation": "elu"}),
        ("ppo", "box", {"algorithm.log_std_clip_param": 0.05, "algorithm.vf_share_layers": True}),
        ("impala", "several", {"policy.activation": "silu", "algorithm.minibatch_size": 32}),
        ("appo", "discrete", {"policy.normalize": False, "algorithm.vf_share_layers": True}),
        ("sac", "box", {"policy.activation": "relu", "policy.history": 2, "algorithm.n_step": 2}),
        ("sac", "discrete", {}),
    ],
)
def test_workers_and_export_act_as_rllibs_module(name, actions, overrides):
    learner, rollout = build(name, actions, overrides)
    practise(learner, rollout, 3)
    fragment = rollout.run(learner.request())
    policy, module = learner.policy(), learner.engine.module
    obs, state, choice = (
        np.concatenate(a) for a in (fragment.obs, fragment.state, fragment.choice)
    )
    logits = module.forward_inference({"obs": learner.inputs(obs, state)})["action_dist_inputs"]
    distribution = module.get_inference_action_dist_cls().from_logits(logits.detach())
    greedy = distribution.to_deterministic().sample().numpy().reshape(len(obs), -1)
    if actions == "box":
        expected = np.clip(1 + 2 * (np.tanh(greedy) if name == "sac" else greedy), -1, 3)
    else:
        expected = greedy + ACTIONS[actions].start

    feed = {"obs": obs} | ({"state": state} if state.size else {})
    (exported,) = onnxruntime.InferenceSession(to_onnx(policy, {})).run(["action"], feed)
    np.testing.assert_allclose(policy.act(obs, state)[0], expected, atol=1e-5)
    np.testing.assert_allclose(exported.reshape(expected.shape), expected, atol=1e-5)
    if "log_prob" in fragment.extras:
        log_prob = distribution.logp(learner.engine.actions(torch.from_numpy(choice)))
        np.testing.assert_allclose(fragment.extras["log_prob"].ravel(), log_prob, atol=1e-4)


def ragged(learner):
    """One environment's steps: one terminates, one meets a time limit, one precedes a gap, one
    precedes a jump, and one ends the fragment. The policy is the learner's own."""
    obs = np.array([0, 1, 2, 3, 4, 99, 5, 7, 8], np.float32)
    next_obs = np.array([1, 10, 3, 11, 12, 99, 13, 8, 14], np.float32)
    obs, next_obs = (np.stack((x, x), axis=1) / 10 for x in (obs, next_obs))
    state, steps = np.zeros((9, 0), np.float32), np.arange(9)
    action, _, extras = learner.request().policy.act(obs, state, np.random.default_rng(0))
    arrays = obs, state, extras["choice"], action, 1.0 + steps, next_obs
    arrays = (array[:, None] for array in (*arrays, steps == 1, steps == 3, steps != 5))
    return Fragment(*arrays, True, source="arm", extras={"log_prob": extras["log_prob"][:, None]})


def returns_by_hand(learner, fragment):
    """The value targets of `ragged`, at a discount of 0.5."""
    with torch.no_grad():
        v = learner.engine.module.compute_values({"obs": torch.tensor(fragment.next_obs[:, 0])})
    fourth, last = 4 + v[3] / 2, 9 + v[8] / 2
    return [1 + 2 / 2, 2, 3 + fourth / 2, fourth, 5 + v[4] / 2, 7 + v[6] / 2, 8 + last / 2, last]


def test_ppo_bootstraps_wherever_steps_stop_without_terminating():
    learner, _ = build("ppo", overrides={"policy.normalize": False})
    fragment = ragged(learner)
    batch = learner.prepare(learner.columns([fragment]))
    np.testing.assert_allclose(batch["value_targets"], returns_by_hand(learner, fragment), 1e-5)

    stale = replace(fragment, extras={"log_prob": fragment.extras["log_prob"] + np.log(4)})
    advantages = learner.prepare(learner.columns([stale]))["advantages"]
    np.testing.assert_allclose(advantages, batch["advantages"] / 4, 1e-4)


def test_batches_are_those_of_rllibs_own_connectors():
    learner, _ = build("impala", overrides={"policy.normalize": False})
    f, episodes = ragged(learner), []
    for steps in ([0, 1], [2, 3], [4], [6], [7, 8]):
        episode = SingleAgentEpisode(
            observations=[*f.obs[steps, 0], f.next_obs[steps[-1], 0]],
            actions=list(f.choice[steps, 0]),
            rewards=list(f.reward[steps, 0]),
            terminated=f.terminated[steps[-1], 0],
            truncated=f.truncated[steps[-1], 0],
            extra_model_outputs={"action_logp": list(f.extras["log_prob"][steps, 0])},
            len_lookback_buffer=0,
        )
        episodes.append(episode.to_numpy())
    rllib = learner.engine.learner
    theirs = rllib._learner_connector(rl_module=rllib.module, batch={}, episodes=episodes)
    for key, column in learner.columns([f]).items():
        np.testing.assert_allclose(column, theirs["default_policy"][key], err_msg=key)


def test_vtrace_can_bootstrap_wherever_steps_stop_without_terminating(monkeypatch):
    overrides = {"policy.normalize": False, "algorithm.rollout_fragment_length": 16}
    learner, _ = build("impala", overrides=overrides | {"algorithm.full_bootstrap": True})
    fragment, vtrace, seen = ragged(learner), impala_torch_learner.vtrace_torch, []
    expected, real = returns_by_hand(learner, fragment), learner.columns([fragment])["loss_mask"]

    def watched(**arguments):
        seen.append(vtrace(**arguments))
        return seen[-1]

    monkeypatch.setattr(impala_torch_learner, "vtrace_torch", watched)
    learner.update([fragment], 0.0)
    ((targets, _),) = seen
    np.testing.assert_allclose(targets[: len(real), 0][real], expected, 1e-4)


def test_sac_discounts_and_weighs_n_step_returns_as_rllib_does():
    uniform = {"algorithm.replay_buffer_config.type": "EpisodeReplayBuffer"}
    learner, rollout = build("sac", "discrete", uniform | {"algorithm.n_step": 3})
    practise(learner, rollout, 2)
    _, batch = next(learner.batches(1, 0.0))
    assert set(batch.discount.tolist()) == {0, 0.5**3}
    columns = {"obs": batch.x, "new_obs": batch.next_x, "actions": batch.choice[:, 0].long()}
    columns |= {"rewards": batch.reward, "weights": torch.ones(64)}
    columns |= {"terminateds": batch.discount == 0, "n_step": torch.full((64,), 3)}
    before = learner.engine.state()
    learner.engine.update(columns, 64, learner.steps)
    (expected,) = learner.engine.take("td_error")
    figures = learner.engine.figures()
    learner.engine.restore(before)
    np.testing.assert_allclose(learner.learn(batch)[0], expected, atol=1e-6)
    assert learner.engine.figures()["qf_loss"] == pytest.approx(figures["qf_loss"])


@pytest.mark.parametrize("name", SETTINGS)
def test_takes_fragments_of_any_length(name):
    learner, rollout = build(name)
    long, short = (rollout.run(replace(learner.request(), steps=steps)) for steps in (21, 1))
    empty = replace(short, valid=np.zeros_like(short.valid))
    assert learner.update([empty], 0.0).keys() <= {"gradient_steps"}
    # A robot is a batch of one.
    robot = build(name, overrides={"envs": 1})[1].run(replace(learner.request(), steps=1))
    figures = learner.update([long, empty, replace(robot, source="arm")], 0.0)
    assert learner.steps == 8 * 21 + 1
    assert np.isfinite(figures["total_loss"])


@pytest.mark.parametrize(("name", "uses"), [("impala", 1), ("appo", 2)])
def test_many_environments_give_several_updates_of_the_set_size(name, uses, monkeypatch):
    learner, rollout = build(name, overrides={"envs": 32})
    sizes = []
    monkeypatch.setattr(learner.engine, "update", lambda batch, steps, sampled: sizes.append(steps))
    practise(learner, rollout, 1)
    assert sizes == [64] * 4 * uses


@pytest.mark.parametrize("name", SETTINGS)
def test_a_restored_learner_continues_exactly(name, tmp_path):
    schedule = [[0, 1e-2], [2000, 1e-3]]
    keys = ("actor_lr", "alpha_lr") if name == "sac" else ("lr", "entropy_coeff")
    overrides = {f"algorithm.{key}": schedule for key in keys}
    if name == "sac":
        overrides["algorithm.target_network_update_freq"] = 150
    threads = threading.active_count()
    learner, rollout = build(name, overrides=overrides)
    assert threading.active_count() <= threads
    practise(learner, rollout, 4)
    write_state(tmp_path / "state", learner.state())
    twin, _ = build(name, overrides=overrides | {"seed": 1})
    twin.restore(read_state(tmp_path / "state"))
    for _ in range(3):
        fragment = rollout.run(learner.request())
        assert twin.update([fragment], 0.0) == learner.update([fragment], 0.0)
    np.testing.assert_equal(twin.state(), learner.state())


def test_trains_resumes_with_a_new_rate_and_repeats(tmp_path):
    for run in (tmp_path / "a", tmp_path / "b"):
        train(experiment("appo", "discrete", {"stop.steps": 1280}), out=run)
    saved = [Checkpoints(tmp_path / name / "checkpoints").last()["learner"] for name in "ab"]
    np.testing.assert_equal(*saved)

    rows = []
    changes = {"stop.steps": 2560, "algorithm.lr": 5e-3}
    resume(run, changes, on_progress=lambda progress: rows.append(progress.row))
    assert (rows[0]["env_steps"], rows[0]["default_optimizer_learning_rate"]) == (1344, 5e-3)
    assert evaluate(run)["return_mean"] == 4
    with pytest.raises(UserError, match="vf_share_layers: a checkpoint depends on this"):
        resume(run, {"algorithm.vf_share_layers": True})


def test_mistakes_need_no_heavy_import_and_learners_neither_start_ray_nor_print():
    script = """
import sys
from rollyard.algorithms.learner import Setup
from rollyard.algorithms.rllib import sampling
from rollyard.algorithms.rollout import Rollout
from rollyard.cluster import load_experiment

names = "cartpole-rllib-ppo", "cartpole-rllib-appo", "cartpole-rllib-impala", "pendulum-rllib-sac"
experiments = [load_experiment(name) for name in names]
assert not {"ray", "torch"} & sys.modules.keys()
import ray

ray.init = lambda *_, **__: sys.exit("Ray was started")
for experiment in experiments:
    env = experiment.recipe().make(experiment.envs)
    setup = Setup(env.describe(), experiment.envs, experiment.policy)
    learner, rollout = experiment.algorithm.learner()(experiment.algorithm, setup), Rollout(env)
    while not learner.updates:
        learner.update([rollout.run(learner.request())], 0.0)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


@pytest.mark.parametrize(
    ("name", "key", "value", "message"),
    [
        ("ppo", "algorithm.num_epoch", 3, "nearest valid one is 'algorithm.num_epochs'"),
        ("ppo", "algorithm.lambda", 0.9, "nearest valid one is 'algorithm.lambda_'"),
        ("ppo", "algorithm.num_env_runners", 2, "no effect here.*`workers`"),
        ("ppo", "algorithm.rollout_fragment_length", 8, "no effect here"),
        ("ppo", "algorithm.model_config", {}, "policy.hidden"),
        ("ppo", "algorithm.lr", -1, "^algorithm.lr: should be above 0, or two or more"),
        ("ppo", "algorithm.lr", [[5, 1], [9, 0]], "start at 0 and rise"),
        ("ppo", "algorithm.minibatch_size", 129, "is more than"),
        ("ppo", "policy.memory", "gru", "policy.memory: none"),
        ("ppo", "policy.hidden", [], "at least one layer"),
        ("ppo", "policy.layer_norm", True, "policy.layer_norm: false"),
        ("ppo", "policy.critic.hidden", [8], "no policy.critic"),
        ("ppo", "env_args.images", True, "without images"),
        ("ppo", "env_args.actions", "mixed", "all continuous or all discrete"),
        ("impala", "algorithm.minibatch_size", 12, "not a multiple"),
        ("appo", "algorithm.shuffle_batch_per_epoch", True, "in order"),
        ("sac", "algorithm.lr", 1e-3, "actor_lr"),
        ("sac", "algorithm.replay_buffer_config.capacty", 9, "replay_buffer_config.capacity'"),
        ("sac", "algorithm.replay_buffer_config.capacity", 9, "twice envs"),
        ("sac", "algorithm.replay_buffer_config.type", "ReplayBuffer", "'EpisodeReplayBuffer'"),
        ("sac", "env_args.actions", "several", "one discrete action"),
        ("sac", "env_args.actions", "unbounded", "finite bounds"),
    ],
)
def test_refuses(name, key, value, message):
    with pytest.raises(UserError, match=message):
        build(name, overrides={key: value})


@pytest.mark.parametrize("name", SETTINGS)
def test_keys_and_defaults_are_rllibs(name):
    schema = ALGORITHMS[f"rllib.{name}"]
    config = getattr(algorithms, schema.config_class)().learners(num_learners=0)
    model = asdict(DefaultModelConfig()) | config.model_config
    ours = schema(name=name).model_dump(exclude=schema.additions)
    assert ours == {key: model[key] if key in model else getattr(config, key) for key in ours}

    methods = [vars(base)["training"] for base in type(config).__mro__ if "training" in vars(base)]
    offered = {key for method in methods for key in inspect.signature(method).parameters}
    assert schema.search_space.keys() <= ours.keys()
    public = {key for key in offered if not key.startswith("_")} - {"self", "kwargs"}
    assert public <= ours.keys() | schema.refused.keys()


@pytest.fixture(scope="module")
def private_ray():
    with connected(None, 1):
        yield


@pytest.mark.parametrize("native", [False, True], ids=["single", "vector"])
def test_our_environments_train_in_stock_rllib(native, private_ray, tmp_path, monkeypatch):
    monkeypatch.setattr("ray.tune.trainable.trainable.DEFAULT_STORAGE_PATH", str(tmp_path))
    env_id, count = "rollyard/ArmReach-v0", 4 if native else 1
    if native:
        register_env("arm", lambda config: gymnasium.make_vec(env_id, config["num_envs"]))
    else:
        register_env("arm", lambda config: gymnasium.make(env_id))
    with closing(gymnasium.make(env_id)) as env:
        env.reset(seed=0)
        length = next(n for n in range(1, 999) if any(env.step(env.action_space.sample())[2:4]))
    config = (
        algorithms.PPOConfig()
        .environment("arm")
        .env_runners(
            num_env_runners=0,
            num_envs_per_env_runner=count,
            gym_env_vectorize_mode="vector_entry_point" if native else "sync",
        )
        .training(train_batch_size_per_learner=10 * length, minibatch_size=64, num_epochs=1)
        .rl_module(model_config={"fcnet_hiddens": [16]})
    )
    algorithm = config.build_algo()
    try:
        before = algorithm.get_module().pi.net.mlp[0].weight.clone()
        result = algorithm.train()
        assert not algorithm.get_module().pi.net.mlp[0].weight.equal(before)
    finally:
        algorithm.stop()
    assert result["env_runners"]["num_episodes"] >= 2 * count
    assert result["env_runners"]["episode_len_min"] == length
    assert result["env_runners"]["episode_len_max"] == length
    assert np.isfinite(result["learners"]["default_policy"]["total_loss"])
