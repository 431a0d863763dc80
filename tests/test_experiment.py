import subprocess
import sys

import pytest
from rollyard.cluster import load_experiment, train
from rollyard.cluster.experiment import PRESETS
from rollyard.cluster.session import inspect
from rollyard.tracking.errors import UserError
from rollyard.tracking.files import to_yaml
from support import ROOT

CLEAN = """\
env: rollyard/ArmReach-v0
algorithm:
  name: ppo
  lr: 0.0003
policy: {activation: relu}
stop:
  steps: 1000000
"""


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("algorithm.gama=0.9", "'algorithm.gama': the nearest valid one is 'algorithm.gamma'"),
        ("polcy.hidden=[8]", "'polcy': the nearest valid one is 'policy'"),
        ("policy.critic.hiden=[8]", "nearest valid one is 'policy.critic.hidden'"),
        ("randomize.link_mas.scale=[1,2]", "nearest valid one is 'randomize.link_mass'"),
        ("randomize.gain/elbo.scale=[1,2]", "nearest valid one is 'randomize.gain/elbow'"),
        ("randomize.gain.scael=[1,2]", "nearest valid one is 'randomize.gain.scale'"),
        ("eval.randomize.gian.scale=[1,2]", "nearest valid one is 'randomize.gain'"),
        ("env_args.rat=20", "nearest valid one is 'env_args.rate'"),
        ("env_args.rate=fast", "env_args.rate: should be a valid number"),
        ("env_args.rate=0", "env_args.rate: should be greater than or equal to 5"),
        ("env=Swimer-v5", "nearest valid one is 'Swimmer-v5'"),
        ("env=absent_module:make", "cannot import 'absent_module'"),
        ("algorithm.name=poo", "nearest valid one is 'ppo'"),
        ("algorithm.gamma=1.5", "algorithm.gamma: should be less than or equal to 1 (got 1.5)"),
        ("algorithm.lr=.nan", "algorithm.lr: should be a finite number"),
        ("algorithm.lr=0,001", "algorithm.lr: should be a valid number"),
        ("algorithm.epochs=true", "algorithm.epochs: true or false makes no sense"),
        ("algorithm.minibatch=9999", "algorithm.minibatch: 9999 is more than algorithm.batch"),
        ("policy.hidden=[64,0]", "policy.hidden.1: should be greater than or equal to 1"),
        ("envs=2 workers=3", "workers: 3 is more than envs (2)"),
        ("workers=-1", "workers: should be auto or a count"),
        ("stop=60", "stop: should be a block of keys"),
        ("seed.x=1", "seed"),
        ("randomize.link_mass.scale=[0,2]", "randomize.link_mass: this reaches 0 kg"),
        ("randomize.gain.scale=[2,1]", "randomize.gain: the lower bound 2 is above"),
        ("randomize.gain={}", "randomize.gain: give exactly one of"),
        ("randomize.backlash.scale=[1,2]", "randomize.backlash: its nominal value is 0"),
        ("seed=1 seed=2", "repeated key 'seed'"),
        ("seed", "should have the form KEY=VALUE"),
        ("algorithm=dqn", "dqn needs one discrete action"),
        ("algorithm=sac env=CartPole-v1", "sac needs continuous actions"),
        ("algorithm=sac env=Pendulum-v1 algorithm.hindsight=0.8", "the environment has no goals"),
        ("algorithm=sac algorithm.buffer=1e12", "algorithm.buffer: 1,000,000,000,000 steps would"),
        ("env=FrozenLake-v1 env_args.map_name=5x5", "with env_args {'map_name': '5x5'}: KeyError"),
        ("algorithm=ars envs=7", "envs: ars needs an even population"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(tmp_path, overrides, message):
    (tmp_path / "a.yaml").write_text(CLEAN)
    with pytest.raises(UserError) as error:
        train("a.yaml", overrides.split())
    assert message in str(error.value)
    assert [path.name for path in tmp_path.iterdir()] == ["a.yaml"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "  steps: 5\n", 'line 8: repeated key "steps"'),
        (CLEAN.replace("  lr", "\tlr"), "line 4: .*tab"),
        (CLEAN.replace("env: ", "env:"), "line 2"),
        ("", "should hold lines of the form 'key: value'"),
        ("env: Swimmer-v5", "algorithm.name: this is required"),
        ("algorithm: ppo", "env: this is required"),
        ("env: !!python/object/apply:os.getcwd []", "line 1"),
        ("a: " + "[" * 5000, "nested too deeply"),
        ("? [[a], b]\n: 2", "line 1: a key should be a name"),
        (CLEAN + "env_args: {seconds: 1,5}", "line 8: a number has a comma"),
        (CLEAN + "# Gr\udcf6\udcdfe", "not UTF-8"),
        (CLEAN + "---\n", "line 8: `---` begins a second document"),
        (CLEAN.replace("env: ", "env:\u00a0"), "line 2: .*no-break spaces"),
        (CLEAN + "eval:\n\u00a0 every: 1", r"unknown key '\\xa0 every'"),
        (
            "a0: &a0 {x: 1}\n"
            + "".join(f"a{i + 1}: &a{i + 1} {{<<: [{f'*a{i}, ' * 9}]}}\n" for i in range(12)),
            "more than 100,000 values",
        ),
    ],
    ids=range(15),
)
def test_a_broken_file_names_the_cause(tmp_path, text, message):
    (tmp_path / "a.yaml").write_text(text, "utf-8", "surrogateescape")
    with pytest.raises(UserError, match=message):
        load_experiment("a.yaml")


def test_a_missing_file_suggests_a_neighbour_or_a_preset(tmp_path):
    (tmp_path / "reach.yaml").touch()
    with pytest.raises(UserError, match=r"nearest valid one is 'reach\.yaml'"):
        load_experiment("raech.yaml")
    with pytest.raises(UserError, match="nearest valid one is 'arm-reach'"):
        load_experiment("arm_reach")


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("ppo", "PPO").replace("relu", "ReLU").encode(),
        CLEAN.replace("0.0003", "3e-4").replace("1000000", "1e6").encode(),
        CLEAN.replace("1000000", "1_000_000").encode(),
        f"---\n# Gr\u00f6\u00dfe\n{CLEAN}\nrandomize:\neval:\n".encode(),
    ],
    ids=range(7),
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, saved):
    (tmp_path / "clean.yaml").write_text(CLEAN)
    (tmp_path / "mes r\u00e9glages.yaml").write_bytes(saved)
    assert load_experiment("mes r\u00e9glages.yaml") == load_experiment("clean.yaml")


@pytest.mark.parametrize("source", [*PRESETS, *ROOT.glob("examples/*.yaml")], ids=str)
def test_presets_and_examples_are_valid_and_survive_being_written_out(tmp_path, source):
    experiment = load_experiment(source)
    inspect(experiment)
    (tmp_path / "full.yaml").write_text(to_yaml(experiment.to_dict()))
    assert load_experiment("full.yaml").to_dict() == experiment.to_dict()


def test_env_args_are_stored_exactly_or_refused():
    limits = {"healthy_z_range": [0.7, float("inf")]}
    assert load_experiment("hopper", {"env_args": limits}).to_dict()["env_args"] == limits
    with pytest.raises(UserError, match="env_args: "):
        load_experiment("hopper", {"env_args.callback": print})


def test_null_brings_back_a_default():
    algorithm = load_experiment("hopper", ["algorithm.lr=null", "algorithm.clip=null"]).algorithm
    assert (algorithm.lr, algorithm.clip) == (3e-4, 0.2)


def test_a_critics_missing_keys_are_the_actors():
    keys = {"policy.activation": "elu", "policy.critic.hidden": [9]}
    critic = load_experiment("arm-reach", keys).to_dict()["policy"]["critic"]
    assert critic == {"hidden": [9], "activation": "elu", "layer_norm": False, "skip": False}


def test_help_and_refusals_load_nothing_heavy():
    program = """
import sys
import rollyard.cli.main
assert not {"numpy", "pydantic"} & set(sys.modules)
from rollyard.cluster import train
try:
    train("arm-reach", ["randomize.mass.scale=[1, 2]"])
except ValueError:
    print(sorted({"torch", "ray", "wandb", "matplotlib", "scipy"} & set(sys.modules)))
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("[]\n", "")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("env: " + "x" * 300_000, "larger than 256 KiB"),
        ("env: " + "[" * 40 + "]" * 40, "limit is 32 levels"),
        ("env: " + "[" * 100_000, "limit is 32 levels"),
        ("env: &a [*a]", "limit is 32 levels"),
        (
            "a0: &a0 [1]\n"
            + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(12)),
            "more than 100,000 values",
        ),
    ],
    ids=["size", "depth", "endless", "circle", "aliases"],
)
def test_files_past_the_limits_are_refused(text, message, tmp_path):
    (tmp_path / "big.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        load_experiment("big.yaml")
