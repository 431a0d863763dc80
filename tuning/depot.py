"""Trials on other machines: the sweep's folder and the user's files reach them through Ray."""

import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ..cluster.experiment import load_experiment
from ..cluster.parcel import Files, Parcel, identity
from ..cluster.versions import require_same, versions
from ..tracking.errors import StorageError
from ..tracking.run import Run
from ..tracking.storage import FolderStore, Stamp
from .trial import Job

_settled: dict[str, Parcel] = {}
"""A process that is reused for further trials of a sweep asks for its files once."""


class _Depot:
    """An actor beside the sweep's folder."""

    def __init__(self, files: Files) -> None:
        self._files = files

    def parcel(self, theirs: tuple[int, int] | None) -> Parcel | None:
        return None if theirs == identity(self._files.directory) else self._files.parcel

    def use(self, folder: Path, method: str, *arguments: Any) -> Any:
        return getattr(FolderStore(folder), method)(*arguments)


def _answer(call: Any) -> Any:
    try:
        return ray.get(call)
    except ray.exceptions.RayTaskError as error:
        raise error.cause from None
    except ray.exceptions.RayError as error:
        raise StorageError(f"the sweep's folder is out of reach: {error}") from None


@dataclass(frozen=True)
class _TrialStore:
    depot: Any
    folder: Path

    def listing(self) -> dict[str, Stamp]:
        return dict(_answer(self.depot.use.remote(self.folder, "listing")))

    def get(self, name: str) -> bytes | None:
        data: bytes | None = _answer(self.depot.use.remote(self.folder, "get", name))
        return data

    def put(self, name: str, data: bytes) -> None:
        _answer(self.depot.use.remote(self.folder, "put", name, data))

    def delete(self, name: str) -> None:
        _answer(self.depot.use.remote(self.folder, "delete", name))


@contextmanager
def open_depot(files: Files) -> Iterator[dict[str, Any]]:
    """Gives what a `Visit` needs, as plain data."""
    node, name = ray.get_runtime_context().get_node_id(), f"depot-{secrets.token_hex(8)}"
    here = NodeAffinitySchedulingStrategy(node, soft=False)
    options = {"name": name, "num_cpus": 0, "scheduling_strategy": here}
    depot: Any = ray.remote(_Depot).options(**options).remote(files)
    try:
        yield {
            "name": name,
            "node": node,
            "directory": str(files.directory),
            "versions": versions(),
        }
    finally:
        ray.kill(depot)


class Visit:
    """A trial's process. Make this before unpickling the job, which may need the user's modules."""

    def __init__(self, depot: dict[str, Any] | None) -> None:
        self._depot, self._parcel = None, None
        if depot and depot["node"] != ray.get_runtime_context().get_node_id():
            require_same(versions(), depot["versions"], "a node")
            self._depot, name = ray.get_actor(depot["name"]), depot["name"]
            own = identity(Path(depot["directory"]))
            self._parcel = _settled.get(name) or _answer(self._depot.parcel.remote(own))
            if self._parcel:
                _settled[name] = self._parcel
                self._parcel.settle()

    @property
    def remote(self) -> bool:
        return self._depot is not None

    @contextmanager
    def moved(self, job: Job) -> Iterator[Job]:
        """The job as it runs on this machine."""
        if self._depot is None:
            yield job
            return
        experiment = job.experiment
        if parcel := self._parcel:
            if parcel.renamed:
                keys = parcel.relocated(experiment.to_dict())
                experiment = load_experiment(keys | {"directory": str(parcel.settle())})
            experiment = experiment.model_copy(update={"directory": str(parcel.settle())})
        with tempfile.TemporaryDirectory() as scratch:
            run = Run(Path(scratch, job.name), _TrialStore(self._depot, job.run.path))
            yield replace(job, run=run, experiment=experiment)
