"""A run's robots, as the training loop sees them: their leases, steps and accounts."""

import select
import signal
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from math import inf
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

from ..algorithms.learner import Request
from ..envs.fragment import Fragment, joined_steps
from ..envs.recording import load_recording
from ..hardware_actors.actor import Order
from ..hardware_actors.operations import guarded
from ..hardware_actors.processes import this_process
from ..hardware_actors.recording_files import next_number, recording_name, recordings
from ..hardware_actors.rollout import reason_for
from ..hardware_actors.settings import EMULATED
from ..tracking.errors import TrainingError
from ..tracking.run import Row, Run
from .experiment import Experiment
from .parcel import Files
from .robot_link import Link
from .robot_places import local_files, served

BEAT_SECONDS = 0.2
MEASURES = {"return": "episode_return", "success": "success_rate", "error": "error_mean"}


class Robots:
    """`ledger` goes into checkpoints: how many steps of each recording were used and dropped."""

    def __init__(self, experiment: Experiment, run: Run, ledger: dict[str, Any]) -> None:
        self._experiment, self._folder, self.ledger = experiment, run.path / "robots", ledger
        self._members: list[Link] = []
        self._run, self._version = run, 0
        self._any_age = experiment.algorithm.robot_steps == "any"
        self._recovered: list[tuple[dict[str, Any], Fragment]] = []

    def _account(self, recording: Path, source: str) -> dict[str, Any]:
        blank = {"source": source, "used": 0, "dropped": 0, "left": 0, "evaluated": 0}
        account: dict[str, Any] = self.ledger.setdefault(recording.name, blank)
        return account

    def _recover(self) -> Iterator[tuple[dict[str, Any], Fragment]]:
        """The steps that reached the disk but not the last checkpoint."""
        for path in recordings(self._folder):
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
        names = self._open(scope, address) if self._experiment.robots else []
        self._recovered = list(self._recover())
        experiment, session = self._experiment, next_number(self._folder)
        files = Files(experiment.to_dict())
        for index, (name, member) in enumerate(zip(names, self._members, strict=True)):
            order = Order(
                name,
                member.source,
                replace(experiment.recipe(), randomize={}),
                experiment.robot_limits,
                (experiment.seed, env_steps, session, index, 1),
                self._folder / recording_name(session + index, member.source),
                this_process(),
                f"the run {self._run.url or self._run.path} on {socket.gethostname()}",
                self._run.id,
            )
            member.start(order, files)
        for member in self._members:
            member.await_start()

    def _open(self, scope: ExitStack, address: str | None) -> list[str]:
        """Start an actor beside each robot, and give the robots' names."""
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        files, names = local_files(self._experiment, address), []
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        for file in files.values():
            scope.enter_context(guarded(file))
        scope.enter_context(closing(self))
        for index, entry in enumerate(self._experiment.robots):
            names.append(name := files[index].name if index in files else entry)
            source = f"{EMULATED}-{index}" if entry.startswith(f"{EMULATED}:") else name
            place = {"scheduling_strategy": here} if index in files else served(name)
            self._members.append(Link.open(source, place, served=index not in files))
        for member in self._members:
            member.rescue(self._run)
        return names

    @property
    def sources(self) -> list[str]:
        return [member.source for member in self._members]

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
            if member.call and (delivery := member.receive(0)):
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
                delivery = member.receive(BEAT_SECONDS)
                if not member.actor:
                    raise TrainingError(f"the run cannot go on without {member.source}")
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

    def _own(self, member: Link) -> dict[str, Any]:
        return self._account(member.recording, member.source)

    def _usable(self, member: Link, steps: list[Fragment], length: int) -> list[Fragment]:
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
            own = self._figures([member], source := member.source)
            row |= {f"robot/{source}/{key}": value for key, value in own.items()}
        return row

    def _figures(self, members: list[Link], source: str | None = None) -> Row:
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
            self._own(member)["left"] += member.finish(self._run)

    def close(self) -> None:
        for member in self._members:
            member.close()
