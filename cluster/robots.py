"""A run's robots, as the training loop sees them: their leases, steps and accounts."""

import logging
import select
import signal
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from math import inf
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

from ..algorithms.learner import Request
from ..envs.fragment import Fragment, joined_steps
from ..envs.recording import Journal, load_recording, step_line
from ..hardware_actors.actor import Delivery, Order, RobotActor
from ..hardware_actors.operations import guarded
from ..hardware_actors.processes import this_process
from ..hardware_actors.rollout import reason_for
from ..hardware_actors.settings import EMULATED
from ..tracking.errors import TrainingError
from ..tracking.run import Row, Run
from .experiment import Experiment
from .robot_places import local_files, served

log = logging.getLogger("rollyard")
BEAT_SECONDS, START_SECONDS, FINISH_SECONDS = 0.2, 120, 10
RECENT_EPISODES = 10
RECORDINGS = "train-[0-9][0-9][0-9]-*.jsonl"
MEASURES = {"return": "episode_return", "success": "success_rate", "error": "error_mean"}


@dataclass
class _Member:
    order: Order
    actor: Any
    copy: Journal | None = None
    """The run folder's recording, where the actor's machine cannot write it."""
    call: Any = None
    counts: dict[str, int] = field(default_factory=dict)
    episodes: dict[str, list[float]] = field(default_factory=dict)
    gap: bool = False

    def note(self, step: Fragment) -> None:
        for key, values in step.episodes.items():
            self.episodes[key] = (self.episodes.get(key, []) + values)[-RECENT_EPISODES:]


class Robots:
    """`ledger` goes into checkpoints: how many steps of each recording were used and dropped."""

    def __init__(self, experiment: Experiment, run: Run, ledger: dict[str, Any]) -> None:
        self._experiment, self._folder, self.ledger = experiment, run.path / "robots", ledger
        self._members: list[_Member] = []
        self._version = 0
        self._any_age = experiment.algorithm.robot_steps == "any"
        self._recovered = list(self._recover())

    def _account(self, recording: Path, source: str) -> dict[str, Any]:
        blank = {"source": source, "used": 0, "dropped": 0, "left": 0, "evaluated": 0}
        account: dict[str, Any] = self.ledger.setdefault(recording.name, blank)
        return account

    def _recover(self) -> Iterator[tuple[dict[str, Any], Fragment]]:
        """The steps that reached the disk but not the last checkpoint."""
        for path in sorted(self._folder.glob(RECORDINGS)):
            seen = self.ledger.get(path.name, {})
            settled = sum(seen.get(key, 0) for key in ("used", "dropped", "evaluated"))
            for episode in load_recording(path, settled).episodes:
                account = self._account(path, episode.source)
                account["left"] = 0
                if self._any_age:
                    yield account, episode
                else:
                    account["dropped"] += episode.steps

    def start(self, scope: ExitStack, address: str | None, env_steps: int) -> None:
        """Lease every robot. Ray must be running. They stand still until they get a policy."""
        if not self._experiment.robots:
            return
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        experiment, files = self._experiment, local_files(self._experiment, address)
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        for file in files.values():
            scope.enter_context(guarded(file))
        scope.enter_context(closing(self))
        numbers = (int(path.name.split("-")[1]) for path in self._folder.glob(RECORDINGS))
        session = max(numbers, default=-1) + 1
        for index, entry in enumerate(experiment.robots):
            name = files[index].name if index in files else entry
            source = f"{EMULATED}-{index}" if entry.startswith(f"{EMULATED}:") else name
            place = {"scheduling_strategy": here} if index in files else served(name)
            order = Order(
                name,
                source,
                replace(experiment.recipe(), randomize={}),
                experiment.robot_limits,
                (experiment.seed, env_steps, session, index, 1),
                self._folder / f"train-{session + index:03}-{source}.jsonl",
                this_process(),
                f"the run {self._folder.parent} on {socket.gethostname()}",
            )
            actor = ray.remote(RobotActor).options(num_cpus=0, **place).remote(order)
            self._members.append(_Member(order, actor, call=actor.start.remote()))  # type: ignore[attr-defined]
        for member in self._members:
            try:
                ray.get(member.call, timeout=START_SECONDS)
            except ray.exceptions.RayTaskError as error:
                raise error.cause from None
            except ray.exceptions.RayError as error:
                raise TrainingError(f"{member.order.name} did not start: {error}") from None
            member.call = None

    @property
    def sources(self) -> list[str]:
        return [member.order.source for member in self._members]

    def recovered(self) -> list[Fragment]:
        """Once, the recorded episodes that the checkpoint missed."""
        found, self._recovered = self._recovered, []
        for account, episode in found:
            account["used"] += episode.steps
        return [episode for _, episode in found]

    def exchange(self, request: Request) -> list[Fragment]:
        """Send the robots the newest policy, and give the steps that have arrived, at once."""
        fragments, self._version = self.recovered(), self._version + 1
        for member in self._members:
            if member.call and (delivery := self._receive(member, 0)):
                fragments += self._usable(member, delivery.steps, request.steps or 1)
            if member.actor and not member.call:
                member.call = member.actor.exchange.remote(request.policy, self._version)
        return fragments

    def ask(
        self,
        requests: Sequence[Request],
        purpose: Literal["used", "evaluated"],
        deadline: float = inf,
    ) -> list[list[Fragment]] | None:
        """Give the first robots a request each, and wait for their steps or for the deadline."""
        members, self._version = self._members[: len(requests)], self._version + 1
        steps: list[list[Fragment]] = [[] for _ in members]
        for member, request in zip(members, requests, strict=True):
            member.actor.ask.remote(replace(request, version=self._version))
        waiting = dict(enumerate(members))
        while waiting:
            if time.monotonic() > deadline:
                return None
            for member in waiting.values():
                member.call = member.call or member.actor.report.remote()
            for index, member in list(waiting.items()):
                delivery = self._receive(member, BEAT_SECONDS)
                if not member.actor:
                    raise TrainingError(f"the run cannot go on without {member.order.source}")
                if delivery:
                    self._own(member)["left"] += len(delivery.steps)
                    steps[index] += [s for s in delivery.steps if s.version == self._version]
                    if delivery.answered == self._version:
                        del waiting[index]
        for member, request, own in zip(members, requests, steps, strict=True):
            if request.steps is None:
                # An episode that a fault cut short was played again.
                del own[: max(at for at, step in enumerate(own) if step.fresh)]
            account = self._own(member)
            account[purpose] += len(own)
            account["dropped"] += account["left"] - len(own)
            account["left"] = 0
            for step in own if purpose == "used" else ():
                member.note(step)
        return steps

    def _own(self, member: _Member) -> dict[str, Any]:
        return self._account(member.order.recording, member.order.source)

    def _receive(self, member: _Member, timeout: float, ending: bool = False) -> Delivery | None:
        import ray

        name = member.order.source
        try:
            if not ray.wait([member.call], timeout=timeout)[0]:
                return None
            delivery: Delivery = ray.get(member.call)
        except ray.exceptions.RayError:
            log.warning("the actor of %s died, and that robot has left the run", name)
            member.actor = member.call = None
            member.counts["faults"] = member.counts.get("faults", 0) + 1
            return None
        member.call, member.counts = None, delivery.counts
        if delivery.recording:
            member.copy = member.copy or Journal(member.order.recording, delivery.recording)
            member.copy.append(b"".join(map(step_line, delivery.steps)))
        for note in delivery.notes:
            log.warning("%s", note)
        if delivery.failure and not ending:
            raise TrainingError(f"{name} stopped: {delivery.failure}")
        return delivery

    def _usable(self, member: _Member, steps: list[Fragment], length: int) -> list[Fragment]:
        """Unbroken runs of the steps that the learner can use, no longer than a simulator's."""
        account = self._own(member)
        runs: list[list[Fragment]] = []
        for step in steps:
            member.note(step)
            if not self._any_age and self._version - step.version > self._experiment.robot_lag:
                account["dropped"] += 1
                member.gap = True
                continue
            account["used"] += 1
            step.fresh, member.gap = step.fresh or member.gap, False
            if step.fresh or not runs or len(runs[-1]) == length or not step.like(runs[-1][0]):
                runs.append([])
            runs[-1].append(step)
        return [joined_steps(run) for run in runs]

    def totals(self) -> dict[str, int]:
        """Every recorded step is in one of these."""
        return {
            "robot_steps": self._total("used"),
            "robot_dropped_steps": self._total("dropped") + self._total("left"),
            "robot_eval_steps": self._total("evaluated"),
        }

    def _total(self, key: str, source: str | None = None) -> int:
        return sum(a.get(key, 0) for a in self.ledger.values() if source in (None, a["source"]))

    def figures(self, env_steps: int) -> Row:
        """Totals as `robot_...`, and with several robots each one's as `robot/NAME/...`."""
        row = {f"robot_{key}": value for key, value in self._figures(self._members).items()}
        row["sim_steps"] = env_steps - row["robot_steps"]
        for member in self._members if len(self._members) > 1 else ():
            own = self._figures([member], source := member.order.source)
            row |= {f"robot/{source}/{key}": value for key, value in own.items()}
        return row

    def _figures(self, members: list[_Member], source: str | None = None) -> Row:
        row: Row = {
            "steps": self._total("used", source),
            "dropped_steps": self._total("dropped", source),
        }
        if self._experiment.eval.robot:
            row["eval_steps"] = self._total("evaluated", source)
        for member in members:
            row |= {key: row.get(key, 0) + count for key, count in member.counts.items()}
        for key, name in MEASURES.items():
            if values := [value for member in members for value in member.episodes.get(key, ())]:
                row[name] = fmean(values)
        return row

    def _tell(self, method: str, *arguments: Any) -> None:
        for actor in filter(None, [member.actor for member in self._members]):
            getattr(actor, method).remote(*arguments)

    @contextmanager
    def moving(self) -> Iterator[None]:
        """An error or a signal inside stops and disarms the robots, before anything is saved."""
        if not self._members:
            yield
            return
        with ExitStack() as scope:
            scope.callback(self._finish)
            listening, signals = map(scope.enter_context, socket.socketpair())
            signals.setblocking(False)
            watcher = threading.Thread(target=self._watch, args=[listening], daemon=True)
            watcher.start()
            scope.callback(watcher.join)
            scope.callback(signals.shutdown, socket.SHUT_WR)
            # Python's own handlers wait for the main thread, which may be deep in a library.
            if threading.current_thread() is threading.main_thread():
                scope.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(signals.fileno()))
            try:
                yield
            except BaseException as error:
                self._tell("stop", reason_for(error))
                raise

    def _watch(self, signals: socket.socket) -> None:
        while True:
            self._tell("beat")
            if select.select([signals], [], [], BEAT_SECONDS)[0]:
                if not (numbers := signals.recv(64)):
                    return
                if {signal.SIGINT, signal.SIGTERM} & set(numbers):
                    self._tell("stop", reason_for(KeyboardInterrupt()))

    def _finish(self) -> None:
        """End the leases. The steps that were still under way are on disk for a `resume`."""
        for member in self._members:
            account = self._own(member)
            last = member.actor and member.actor.finish.remote()
            complete = True
            for call in filter(None, (member.call, last)):
                member.call = call
                delivery = self._receive(member, FINISH_SECONDS, ending=True)
                account["left"] += len(delivery.steps) if delivery else 0
                complete &= delivery is not None
            if member.copy:
                member.copy.close()
                if complete and member.actor:
                    member.call = member.actor.forget.remote()

    def close(self) -> None:
        import ray

        for member in self._members:
            if member.actor:
                # A lease that is still held, as when the learner could not start, ends in peace.
                with suppress(ray.exceptions.RayError):
                    ray.get(member.actor.finish.remote(), timeout=FINISH_SECONDS)
                ray.kill(member.actor)
