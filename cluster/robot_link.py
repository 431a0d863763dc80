"""The trainer's end of one robot's actor, which may be on another machine."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ..envs.fragment import Fragment
from ..envs.recording import Journal, step_line
from ..hardware_actors.actor import Delivery, Order, RobotActor
from ..tracking.errors import TrainingError
from ..tracking.run import Run
from ..tracking.storage import FolderStore
from .parcel import Files, identity
from .versions import require_same, versions
from .worker import greeting

log = logging.getLogger("rollyard")
START_SECONDS, FINISH_SECONDS = 120, 10
RECENT_EPISODES = 10


@dataclass
class Link:
    source: str
    actor: Any
    """None once it has died."""
    served: bool = False
    recording: Path = Path()
    copy: Journal | None = None
    """The run folder's recording, where the actor's machine cannot write it."""
    call: Any = None
    counts: dict[str, int] = field(default_factory=dict)
    episodes: dict[str, list[float]] = field(default_factory=dict)
    gap: bool = False

    @classmethod
    def open(cls, source: str, place: dict[str, Any], served: bool) -> "Link":
        import ray

        return cls(source, ray.remote(RobotActor).options(num_cpus=0, **place).remote(), served)

    @contextmanager
    def _starting(self) -> Iterator[None]:
        import ray

        try:
            yield
        except ray.exceptions.RayTaskError as error:
            raise error.cause from None
        except ray.exceptions.RayError as error:
            raise TrainingError(f"{self.source} did not start: {error}") from None

    def _get(self, call: Any) -> Any:
        import ray

        with self._starting():
            return ray.get(call, timeout=START_SECONDS)

    def rescue(self, run: Run) -> None:
        """Fetch what the robot's machine recorded for this run, but could not hand over."""
        folder = FolderStore(run.path / "robots")
        sizes = {name: size for name, (size, _) in folder.listing().items()}
        spooled = self._get(self.actor.spooled.remote(run.id, self.source, sizes))
        for name, data in spooled.items():
            if data:
                folder.put(name, data)
        if spooled and run.upload():
            self.actor.forget.remote(run.id, list(spooled))

    def start(self, order: Order, files: Files) -> None:
        """Have the actor take the lease. `await_start` waits for that."""
        if self.served:
            run_there, directory = self.actor.__ray_call__.remote, files.directory
            found = self._get(run_there(lambda _: greeting(directory)))
            require_same(found.versions, versions(), f"the machine of {self.source}")
            if found.directory != identity(directory):
                self._get(run_there(lambda _, parcel: parcel.settle(), files.parcel))
                recipe = run_there(
                    lambda _, parcel, old: parcel.recipe(old), files.parcel, order.recipe
                )
                order = replace(order, recipe=self._get(recipe))
        self.recording, self.call = order.recording, self.actor.start.remote(order)

    def await_start(self) -> None:
        call, self.call = self.call, None
        self._get(call)

    def receive(self, timeout: float, ending: bool = False) -> Delivery | None:
        import ray

        try:
            if not ray.wait([self.call], timeout=timeout)[0]:
                return None
            delivery: Delivery = ray.get(self.call)
        except ray.exceptions.RayError:
            log.warning("the actor of %s died, and that robot has left the run", self.source)
            self.actor = self.call = None
            self.counts["faults"] = self.counts.get("faults", 0) + 1
            return None
        self.call, self.counts = None, delivery.counts
        if delivery.recording:
            self.copy = self.copy or Journal(self.recording, delivery.recording)
            self.copy.append(b"".join(map(step_line, delivery.steps)))
        for note in delivery.notes:
            log.warning("%s", note)
        if delivery.failure and not ending:
            raise TrainingError(f"{self.source} stopped: {delivery.failure}")
        return delivery

    def note(self, step: Fragment) -> None:
        for key, values in step.episodes.items():
            self.episodes[key] = (self.episodes.get(key, []) + values)[-RECENT_EPISODES:]

    def finish(self, run: Run) -> int:
        """End the lease, and give the number of steps that were still under way."""
        last, steps, complete = self.actor and self.actor.finish.remote(), 0, True
        for call in filter(None, (self.call, last)):
            self.call = call
            # A later delivery without an earlier one would leave a hole in the recording.
            if not (delivery := self.receive(FINISH_SECONDS, ending=True)):
                complete = False
                break
            steps += len(delivery.steps)
        if self.copy:
            self.copy.close()
            if complete and self.actor and run.upload():
                self.actor.forget.remote(run.id, [self.recording.name])
        return steps

    def close(self) -> None:
        import ray

        if self.actor:
            # A lease that is still held, as when the learner could not start, ends in peace.
            with suppress(ray.exceptions.RayError):
                ray.get(self.actor.finish.remote(), timeout=FINISH_SECONDS)
            ray.kill(self.actor)
