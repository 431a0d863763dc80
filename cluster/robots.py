"""A run's robots, as the training loop sees them. It never waits for one."""

import logging
import select
import signal
import socket
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean
from typing import Any

from ..algorithms.learner import Request
from ..envs.fragment import Fragment, joined_steps
from ..envs.recording import Journal, load_recording, step_line
from ..hardware_actors.actor import Delivery, Order, RobotActor
from ..hardware_actors.envelope import Envelope, tightened
from ..hardware_actors.operations import find_robot, guarded, require_armed
from ..hardware_actors.processes import this_process
from ..hardware_actors.robot import Robot
from ..hardware_actors.rollout import reason_for, task_for
from ..hardware_actors.settings import EMULATED, RobotFile, is_file
from ..tracking.errors import TrainingError, UserError, unknown
from ..tracking.run import Row, Run
from .experiment import Experiment
from .serve import resource

log = logging.getLogger("rollyard")
BEAT_SECONDS, START_SECONDS, FINISH_SECONDS, HANDOVER_SECONDS = 0.2, 120, 10, 2
RECENT_EPISODES = 10
RECORDINGS = "train-[0-9][0-9][0-9]-*.jsonl"
MEASURES = {"return": "episode_return", "success": "success_rate", "error": "error_mean"}


def local_files(experiment: Experiment, address: str | None) -> dict[int, RobotFile]:
    """The robots on this machine, by their place in `robots`, if the run can use them all."""
    usable = bool(experiment.algorithm.robot_steps)
    experiment.algorithm.require(usable, "whole episodes at once, which robots cannot give it")
    files = {
        index: find_robot(entry, index)
        for index, entry in enumerate(experiment.robots)
        if is_file(entry) or entry.startswith(f"{EMULATED}:") or not (address or _offered(entry))
    }
    names = [files[i].name if i in files else name for i, name in enumerate(experiment.robots)]
    for name, count in Counter(names).items():
        if count > 1:
            raise UserError(f"robots: {name} is listed twice")
    for file in files.values():
        task_for(robot := Robot(file), experiment.recipe())
        Envelope(robot.skeleton, robot.joints, tightened(file.limits, experiment.robot_limits))
        require_armed(file)
    return files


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


class Robots:
    """`ledger` goes into checkpoints: how many steps of each recording were used and dropped."""

    def __init__(self, experiment: Experiment, run: Run, ledger: dict[str, Any]) -> None:
        self._experiment, self._folder, self.ledger = experiment, run.path / "robots", ledger
        self._members: list[_Member] = []
        self._version = 0
        self._any_age = experiment.algorithm.robot_steps == "any"
        self._recovered = list(self._recover())

    def _account(self, recording: Path, source: str) -> dict[str, Any]:
        blank = {"source": source, "used": 0, "dropped": 0, "left": 0}
        account: dict[str, Any] = self.ledger.setdefault(recording.name, blank)
        return account

    def _recover(self) -> Iterator[tuple[dict[str, Any], Fragment]]:
        """The steps that reached the disk but not the last checkpoint."""
        for path in sorted(self._folder.glob(RECORDINGS)):
            seen = self.ledger.get(path.name, {})
            for episode in load_recording(
                path, seen.get("used", 0) + seen.get("dropped", 0)
            ).episodes:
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
            place = {"scheduling_strategy": here} if index in files else _served(name)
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

    def exchange(self, request: Request) -> list[Fragment]:
        """Send the robots the newest policy, and give the steps that have arrived."""
        fragments = []
        for account, episode in self._recovered:
            account["used"] += episode.steps
            fragments.append(episode)
        self._recovered, self._version = [], self._version + 1
        for member in self._members:
            if member.call and (delivery := self._receive(member, 0)):
                fragments += self._usable(member, delivery.steps, request.steps or 1)
            if member.actor and not member.call:
                member.call = member.actor.exchange.remote(request.policy, self._version)
        return fragments

    def _receive(self, member: _Member, timeout: float) -> Delivery | None:
        import ray

        name = member.order.source
        try:
            if not ray.wait([member.call], timeout=timeout)[0]:
                return None
            delivery: Delivery = ray.get(member.call)
        except ray.exceptions.RayError:
            log.warning("the actor of %s died, and the run goes on without that robot", name)
            member.actor = member.call = None
            member.counts["faults"] = member.counts.get("faults", 0) + 1
            return None
        member.call, member.counts = None, delivery.counts
        if delivery.recording:
            member.copy = member.copy or Journal(member.order.recording, delivery.recording)
            member.copy.append(b"".join(map(step_line, delivery.steps)))
        for note in delivery.notes:
            log.warning("%s", note)
        if delivery.failure and not timeout:
            raise TrainingError(f"{name} stopped: {delivery.failure}")
        return delivery

    def _usable(self, member: _Member, steps: list[Fragment], length: int) -> list[Fragment]:
        """Unbroken runs of the steps that the learner can use, no longer than a simulator's."""
        account = self._account(member.order.recording, member.order.source)
        runs: list[list[Fragment]] = []
        for step in steps:
            for key, values in step.episodes.items():
                member.episodes[key] = (member.episodes.get(key, []) + values)[-RECENT_EPISODES:]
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

    def totals(self) -> tuple[int, int]:
        """The steps that were used, and the others."""
        return self._total("used"), self._total("dropped") + self._total("left")

    def _total(self, key: str, source: str | None = None) -> int:
        return sum(a[key] for a in self.ledger.values() if source in (None, a["source"]))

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
            account = self._account(member.order.recording, member.order.source)
            last = member.actor and member.actor.finish.remote()
            complete = True
            for call in filter(None, (member.call, last)):
                member.call = call
                delivery = self._receive(member, FINISH_SECONDS)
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


def _offered(name: str) -> bool:
    """Whether a cluster that this process has already joined, as a trial has, serves the robot."""
    ray = sys.modules.get("ray")
    return bool(ray and ray.is_initialized() and resource(name) in ray.cluster_resources())


def _served(name: str) -> dict[str, Any]:
    """Ray would wait for ever for a resource that is missing or taken."""
    import ray

    if resource(name) not in (offered := ray.cluster_resources()):
        prefix = resource("")
        served = [key.removeprefix(prefix) for key in offered if key.startswith(prefix)]
        raise UserError(f"robots: {unknown('served robot', name, served)}")
    # Ray takes a moment to notice that the last run has let go.
    deadline = time.monotonic() + HANDOVER_SECONDS
    while resource(name) not in ray.available_resources():
        if time.monotonic() > deadline:
            raise UserError(f"robots: {name} is leased to another run")
        time.sleep(0.05)
    return {"resources": {resource(name): 1}, "scheduling_strategy": "DEFAULT"}
