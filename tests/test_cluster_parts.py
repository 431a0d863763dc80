"""What jobs are made of, without a cluster: parcels, mirrored run folders, and the examples."""

import io
import json
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path
from zipfile import ZipFile

import pytest
from rollyard.cluster import evaluate, jobs, machines, parcel, resume, train
from rollyard.cluster.auth import install_token, node_environment, on_probation
from rollyard.cluster.parcel import Files
from rollyard.tracking import mirror
from rollyard.tracking.errors import BusyError, StorageError, UserError
from rollyard.tracking.files import read_yaml
from rollyard.tracking.run import Run
from rollyard.tracking.storage import FolderStore, as_url
from support import ROOT, experiment, rows

EXAMPLES = ROOT / "examples/clusters"


@pytest.fixture(autouse=True)
def _own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for name in ("XDG_CACHE_HOME", "XDG_STATE_HOME", "RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"):
        monkeypatch.delenv(name, raising=False)


def write(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(name)


def carried(**keys):
    packed = Files({"directory": str(Path("project").resolve()), **keys}).parcel
    names = ZipFile(io.BytesIO(packed.archive)).namelist()
    return {name for name in names if not name.endswith(".keep")}, packed


def test_a_parcel_holds_what_the_experiment_needs_and_nothing_private():
    run = ["run.json", "experiment.yaml", "checkpoints/step-1", "checkpoints/step-2", "wandb/log"]
    others = [".env", ".git/config", "venv/pyvenv.cfg", "__pycache__/a", "videos/a.mp4"]
    write(*(f"project/{name}" for name in ["task.py", "meshes/a.stl", *others]), "shared/arm.urdf")
    write(*(f"project/runs/{folder}/{name}" for folder in ("old", "base") for name in run))
    Path("project/.rollyardignore").write_text("# large\nvideos/\n")
    assert carried(env="Pendulum-v1")[0] == set()
    assert carried(env="task:make")[0] == {"task.py", "meshes/a.stl"}
    assert carried(env="Pendulum-v1", prior={"base": "runs/base"})[0] == {
        f"runs/base/{name}" for name in ("run.json", "experiment.yaml", "checkpoints/step-2")
    }
    for path in ("../shared/arm.urdf", str(Path("shared/arm.urdf").resolve())):
        _, packed = carried(env="task:make", env_args={"urdf": path, "logs": "/var"})
        moved = packed.relocated({"urdf": path, "logs": "/var"})
        directory = packed.unpack(Path("elsewhere"))
        assert (directory / moved["urdf"]).read_text() == "shared/arm.urdf"
        assert moved == {"urdf": "../shared/arm.urdf", "logs": "/var"}


def test_a_copy_of_the_token_does_not_travel(caplog):
    token = Path(node_environment(create=True)["RAY_AUTH_TOKEN_PATH"]).read_text()
    write("project/task.py")
    Path("project/join.sh").write_text(f"export RAY_AUTH_TOKEN={token}\n")
    assert carried(env="task:make")[0] == {"task.py"}
    assert "join.sh holds the cluster's token" in caplog.text and token not in caplog.text


def test_too_large_a_parcel_is_refused_with_its_largest_file(monkeypatch):
    write("project/task.py", "project/a-rather-long-name.stl")
    monkeypatch.setattr(parcel, "LARGEST", 30)
    with pytest.raises(UserError, match=r"largest are \S*a-rather-long-name.*rollyardignore"):
        carried(env="task:make")


class Flaky(FolderStore):
    """Fails from a set write on, as when the machine or the link dies."""

    writes = 10**9

    def put(self, name, data):
        self.writes -= name != mirror.WRITER
        if self.writes < 0 and name != mirror.WRITER:
            raise StorageError("the link is down")
        super().put(name, data)


def test_an_upload_that_is_cut_off_anywhere_leaves_a_run_that_resumes(monkeypatch):
    monkeypatch.setattr(mirror, "PUSH_SECONDS", 1e6)
    data = experiment(algorithm={"name": "ars"}, checkpoints={"seconds": 0, "keep": 1})
    early = train(data, {"stop": {"updates": 1}}, out="early").run
    late = shutil.copytree(early, "late")
    resume(late, {"stop.updates": 2})
    for allowed in range(5):
        store = Flaky(bucket := shutil.copytree(early, Path(f"bucket-{allowed}")))
        store.writes = allowed
        with (
            pytest.raises(StorageError, match="whole run is in"),
            Run(f"head-{allowed}", store).locked(),
        ):
            shutil.rmtree(f"head-{allowed}/checkpoints")
            shutil.copytree(late, f"head-{allowed}", dirs_exist_ok=True)
        saved = Run(bucket).checkpoints.last(("counters",))["counters"]["updates"]
        assert len(rows(bucket)) >= saved >= 1
    # The machine that has the newer state does not lose it to the store's older one.
    store.writes = 10**9
    with Run("head-4", store).locked():
        pass
    assert rows(bucket) == rows(late) and len(Run(bucket).checkpoints.newest_first()) == 1


def test_work_that_never_reached_the_store_is_not_lost(monkeypatch):
    monkeypatch.setattr(mirror, "PUSH_SECONDS", 1e6)
    store = Flaky(Path("bucket"))

    def session(machine, text, writes=10**9):
        store.writes = writes
        with suppress(StorageError), (run := Run(machine, store)).locked():
            run.begin_session({}, {"text": text})
            (run.path / "robot.jsonl").write_text(text)
        store.writes = 10**9

    session("first", "one", writes=0)
    assert store.listing() == {}
    with Run("first", store).locked():
        assert Path("first/robot.jsonl").read_text() == "one"
    session("first", "two", writes=0)
    session("second", "three")
    with Run("first", store).locked():
        assert Path("first/robot.jsonl").read_text() == "three"
    (aside,) = Path().glob("first-unsent-*/robot.jsonl")
    assert aside.read_text() == "two" and store.get("robot.jsonl") == b"three"


def test_an_offline_run_resumes_with_each_row_once():
    prior = {"expert": "random", "episodes": 4}
    data = experiment(algorithm={"name": "bc", "gradient_steps": 2}, prior=prior)
    run = Run(train(data, {"stop": {"updates": 2}}, out="run").run)
    (checkpoint,) = run.checkpoints.newest_first()
    early, kept = checkpoint.read_bytes(), rows("run")
    resume("run", {"stop.updates": 4})
    checkpoint.write_bytes(early)
    resume("run", {"stop.updates": 5})
    assert [(r["env_steps"], r["updates"]) for r in rows("run")] == [(0, n) for n in range(1, 6)]
    assert rows("run")[:2] == kept

    # Its checkpoints all have one name, and none may reach a store before its rows.
    class Overtaken(FolderStore):
        def put(self, name, data):
            super().put(name, data)
            if name == "metrics.jsonl":
                checkpoint.write_bytes(early + b" ")

    store = Overtaken(Path("bucket"))
    mirror.Mirror(run.path, store, "bucket").push()
    assert "metrics.jsonl" in store.listing() and not Run("bucket").checkpoints.newest_first()


def test_a_checkpoint_from_a_trial_with_larger_batches_keeps_the_rows_before_it():
    (run := Run("run")).path.mkdir()
    for update in range(1, 10):
        run.log({"env_steps": 100 * update, "updates": update})
    run.rewind(850, 2)
    assert len(run.metrics()) == 8


def test_one_machine_at_a_time_writes_to_a_store(monkeypatch):
    monkeypatch.setattr(mirror, "BEAT_SECONDS", 0.05)
    store, first = FolderStore(Path("bucket")), None
    with pytest.raises(BusyError, match="taken over"), (first := Run("first", store)).locked():
        with pytest.raises(BusyError, match="is being trained on"), Run("second", store).locked():
            pass
        # The first one hangs for so long that another takes over.
        with monkeypatch.context() as patch:
            patch.setattr(first._mirror, "_ticket", "an old ticket")
            first.record_file.write_text("{}")
            assert not first.upload()
    assert store.listing() == {}


def test_a_run_lives_in_a_bucket(monkeypatch):
    import boto3
    from moto.server import ThreadedMotoServer

    (server := ThreadedMotoServer("127.0.0.1", 0, verbose=False)).start()
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://{}:{}".format(*server.get_host_and_port()))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "test")
    try:
        (client := boto3.client("s3", region_name="us-east-1")).create_bucket(Bucket="lab")
        data, url = experiment(algorithm={"name": "ars"}, stop={"updates": 2}), "s3://lab/a/run"
        assert train(data, out=Path(url)).url == url
        for taken, message in ((url, "already holds a run"), ("s3://lab/a", "holds no run")):
            with pytest.raises(UserError, match=message):
                train(data, out=taken)
        with pytest.raises(StorageError, match="s3://missing/run"):
            train(data, out="s3://missing/run")
        monkeypatch.setenv("HOME", str(Path("another machine").resolve()))
        resume(url, {"stop.updates": 4})
        body = client.get_object(Bucket="lab", Key="a/run/metrics.jsonl")["Body"].read()
        assert [json.loads(line)["updates"] for line in body.splitlines()] == [1, 2, 3, 4]
        assert evaluate(url) == evaluate(jobs.fetch(url, out="copy"))
        resume("copy", {"stop.updates": 5})
        with pytest.raises(UserError, match="trained here since"):
            jobs.fetch(url, out="copy")
    finally:
        server.stop()


def test_mistakes_are_refused_before_anything_starts():
    for location in ("gs://bucket/run", "s3://bucket", "s3://key:secret@bucket/run", "s3://b/../c"):
        with pytest.raises(UserError, match="s3://BUCKET/FOLDER"):
            as_url(location)
    for call, message in (
        (lambda: machines.up("127.0.0.1", cpus=-1), "--cpus"),
        (lambda: machines.up("127.0.0.1", port=70000), "--port"),
        (lambda: machines.join("head"), "HOST:PORT"),
        (lambda: machines.join("127.0.0.1:1", robots=["emulated:so101"]), "--robot"),
        (machines.status, "in no cluster"),
        (lambda: jobs.submit(experiment(), out="here", address="127.0.0.1:1"), "--out"),
        (lambda: jobs.submit(experiment(envz=1), address="127.0.0.1:1"), "envz"),
    ):
        with pytest.raises(UserError, match=message):
            call()
    assert machines.down() == {"address": None, "stopped_jobs": []}


def test_nodes_get_the_token_from_a_private_file_whatever_the_shell_says(monkeypatch):
    monkeypatch.setenv("RAY_AUTH_MODE", "disabled")
    path = Path(node_environment(create=True)["RAY_AUTH_TOKEN_PATH"])
    made = path.read_text()
    Path("given").write_text("from-the-head\n")
    with pytest.raises(UserError), on_probation():
        install_token("given")
        raise UserError("the head refuses it")
    assert path.read_text() == made
    install_token("given")
    assert path.with_name("auth_token.previous").read_text() == made and len(made) == 64
    monkeypatch.setenv("RAY_AUTH_TOKEN", "from-the-shell")
    variables = node_environment(create=False)
    assert variables["RAY_AUTH_MODE"] == "token" and "from-the-shell" not in variables.values()
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("from-the-shell", 0o600)


def test_the_examples_fit_their_schemas():
    import jsonschema
    import ray.autoscaler
    from ray.autoscaler._private.kuberay.autoscaling_config import (
        _derive_autoscaling_config_from_ray_cr as as_ray_reads_it,
    )

    schema = json.loads(Path(ray.autoscaler.__file__).with_name("ray-schema.json").read_text())
    jsonschema.validate(read_yaml(EXAMPLES / "launcher.yaml"), schema)
    cluster = read_yaml(EXAMPLES / "kuberay.yaml")
    cluster["metadata"]["namespace"] = "default"
    jsonschema.validate(derived := as_ray_reads_it(cluster), schema)
    assert derived["available_node_types"]["simulators"]["resources"]["CPU"] == 8
    assert cluster["spec"]["rayVersion"] == ray.__version__
    subprocess.run(["bash", "-n", EXAMPLES / "slurm.sh"], check=True)
