"""The simulator actors of a run, as the cluster's nodes come and go."""

import logging
import socket
import time
from dataclasses import dataclass
from itertools import count
from typing import Any, Literal

from ..tracking.errors import TrainingError, UnavailableError, UserError
from .parcel import Files, identity
from .versions import require_same, versions
from .worker import Assignment, Share, Worker

log = logging.getLogger("rollyard")
MAX_DEATHS_IN_A_ROW = 3
LOOK_SECONDS, MUSTER_SECONDS, DRAIN_SECONDS, CLOSE_SECONDS = 1, 20, 60, 10
SILENT_SECONDS, PROBE_SECONDS, PENALTY_SECONDS = 4.0, 1.0, 30.0
OPTIONS: dict[str, Any] = {"num_cpus": 1, "concurrency_groups": {"pulse": 1}}


def split(total: int, parts: int) -> list[slice]:
    return [slice(total * i // parts, total * (i + 1) // parts) for i in range(parts)]


def responds(host: str, port: int) -> bool:
    """Whether a gRPC server says anything at all. The kernel accepts calls for a frozen one too."""
    try:
        with socket.create_connection((host, port), PROBE_SECONDS) as probe:
            probe.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
            probe.recv(1)
    except OSError as error:
        # One that expects TLS hangs up.
        return isinstance(error, ConnectionResetError)
    return True


@dataclass(eq=False)
class Hand:
    """One actor. `call` is the one whose answer moves it on to its next state."""

    actor: Any
    call: Any
    share: Share | None = None
    state: Literal["greeting", "starting", "ready", "benched", "refused", "gone"] = "greeting"
    node: str = ""
    host: str = "?"
    local: bool = False
    pulse: Any = None
    silence: float = 0.0
    tolerance: float = SILENT_SECONDS
    """How long it may be silent. This doubles each time, since a simulator can be deaf to calls."""
    behind: float = 0.0
    """How long the others have waited for it, over the calls in a row in which it was slow."""
    penalty: float = PENALTY_SECONDS
    benched_at: float = 0.0
    back_at: float = 0.0


class Crew:
    """Only an actor that has reported ready gets work, so none that is stuck holds anything up."""

    def __init__(self, job: Assignment, limit: int | None, files: Files | None) -> None:
        """Without a `limit`, there is an actor for each of the cluster's CPUs."""
        import ray

        cpus = int(ray.cluster_resources().get("CPU", 0))
        if limit and limit > cpus:
            raise UserError(f"workers: {limit} need a CPU each, and the cluster has {cpus}")
        self._job, self._files, self._limit = job, files, limit or job.envs.stop
        self._class = ray.remote(**OPTIONS)(Worker)
        self._node = ray.get_runtime_context().get_node_id()
        self._parcel: Any = None
        self._seeds, self._looked_at, self._deaths = count(1), time.monotonic(), 0
        self._refusal: BaseException | None = None
        shares = split(job.envs.stop, min(self._limit, cpus))
        self.hands = [self._hire(Share(envs, (*job.seed, 0))) for envs in shares]

    @property
    def ready(self) -> list[Hand]:
        return [hand for hand in self.hands if hand.state == "ready"]

    def new_share(self, envs: slice) -> Share:
        """With a seed of its own, so that no earlier episodes are played again."""
        return Share(envs, (*self._job.seed, next(self._seeds)))

    def _hire(self, share: Share | None = None) -> Hand:
        actor: Any = self._class.remote()
        return Hand(actor, actor.greet.remote(self._job.recipe.directory), share)

    def muster(self, hands: list[Hand]) -> None:
        """Wait for these to start, for as long as they keep arriving."""
        import ray

        while starting := [hand for hand in hands if hand.state in ("greeting", "starting")]:
            calls = [hand.call for hand in starting]
            placed = any(hand.local for hand in starting)
            if not (ray.wait(calls, timeout=MUSTER_SECONDS)[0] or placed):
                return
            self._advance()

    def assemble(self) -> None:
        """Many actors that start on few cores all arrive late, and are then worth waiting for."""
        self.muster(list(self.hands))
        if not self.ready:
            self._await_one()
            self.muster(list(self.hands))

    def _await_one(self) -> None:
        began, told = time.monotonic(), False
        self.follow()
        while not self.ready:
            states = {hand.state for hand in self.hands}
            if self._refusal and states == {"refused"}:
                raise self._refusal
            if not told and time.monotonic() - began > SILENT_SECONDS:
                log.warning("waiting for a worker to start, which needs a free CPU on the cluster")
                told = True
            time.sleep(0.1)
            self.follow()

    def deal(self) -> list[Hand]:
        """The actors that can work now, at least one, with the environments shared among them."""
        self._await_one()
        ready = self.ready
        for hand, envs in zip(ready, split(self._job.envs.stop, len(ready)), strict=True):
            if hand.share is None or hand.share.envs != envs:
                hand.share = self.new_share(envs)
        return ready

    def follow(self) -> None:
        """Hire for CPUs that have come, and let go of what can no longer be used. Never waits."""
        import ray

        if time.monotonic() - self._looked_at < LOOK_SECONDS:
            return
        self._looked_at, before = time.monotonic(), len(self.ready)
        nodes = {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}
        self._advance()
        for hand in list(self.hands):
            stuck = hand.state == "benched" and hand.call is not None
            stuck &= time.monotonic() - hand.benched_at > DRAIN_SECONDS
            if stuck or (hand.state == "refused" and hand.node not in nodes):
                self.dismiss(hand)
        # Those that are set aside keep their CPUs, so that Ray places no others there.
        aside = sum(hand.state in ("benched", "refused") for hand in self.hands)
        wanted = min(self._limit + aside, int(sum(node.get("CPU", 0) for node in nodes.values())))
        self.hands += [self._hire() for _ in range(wanted - len(self.hands))]
        for hand in [hand for hand in self.hands[wanted:] if hand.state == "greeting"]:
            self.dismiss(hand)
        if len(self.ready) > before:
            log.info("now sampling on %d workers", len(self.ready))

    def _advance(self) -> None:
        import ray

        waiting = {hand.call: hand for hand in self.hands if hand.call is not None}
        for call in (
            ray.wait(list(waiting), num_returns=len(waiting), timeout=0)[0] if waiting else ()
        ):
            hand = waiting[call]
            hand.call = None
            try:
                self._move_on(hand, ray.get(call))
            except ray.exceptions.RayTaskError as error:
                self._refuse(hand, error.cause)
            except UserError as error:
                self._refuse(hand, error)
            except ray.exceptions.RayError as error:
                self._deaths += hand.state != "benched"
                self.dismiss(hand)
                if not self.ready and self._deaths > MAX_DEATHS_IN_A_ROW * (len(self.hands) + 1):
                    raise TrainingError(f"a worker keeps dying as it starts: {error}") from None
        for hand in [hand for hand in self.hands if hand.state == "benched" and hand.call is None]:
            if time.monotonic() >= hand.back_at or not self.ready:
                self._admit(hand)

    def _move_on(self, hand: Hand, answer: Any) -> None:
        import ray

        if hand.state == "greeting":
            hand.node, hand.host, hand.local = answer.node, answer.host, answer.node == self._node
            if hand.local:
                # Here silence is more often a busy machine than a fault.
                hand.tolerance *= 2
            else:
                require_same(answer.versions, versions(), "it")
                if self._files and answer.directory != identity(self._files.directory):
                    self._parcel = self._parcel or ray.put(self._files.parcel)
                    hand.actor.settle.remote(self._parcel)
            hand.state, hand.call = "starting", hand.actor.start.remote(self._job, hand.share, True)
        elif hand.state == "starting":
            self._deaths = 0
            self._admit(hand)

    def _admit(self, hand: Hand) -> None:
        if len(self.ready) < self._limit:
            hand.state, hand.pulse, hand.silence, hand.behind = "ready", None, 0, 0
        else:
            self.dismiss(hand)

    def _refuse(self, hand: Hand, error: BaseException) -> None:
        """One badly installed machine is no reason to end a run."""
        if hand.local:
            raise error from None
        if not any(other.state == "refused" and other.node == hand.node for other in self.hands):
            log.warning("the node %s is left out: %s", hand.host, error)
        hand.state, self._refusal = "refused", UnavailableError(f"the node {hand.host}: {error}")

    def unresponsive(self) -> set[str]:
        """The nodes that are silent as a whole. Their workers get no benefit of the doubt."""
        import ray

        doubted = {
            hand.node
            for hand in self.ready
            if SILENT_SECONDS < hand.silence <= hand.tolerance and not hand.local
        }
        return {
            node["NodeID"]
            for node in (ray.nodes() if doubted else ())
            if node["NodeID"] in doubted
            and not responds(node["NodeManagerAddress"], node["NodeManagerPort"])
        }

    def bench(self, hand: Hand, slow: bool) -> None:
        """Go on without an actor. It comes back once it answers and, if it was slow, has rested."""
        cause = "is much slower than the others" if slow else "does not answer"
        log.warning("a worker on %s %s, and training goes on without it", hand.host, cause)
        hand.state, hand.share, hand.call = "benched", None, hand.actor.close.remote()
        hand.benched_at = time.monotonic()
        hand.back_at = hand.benched_at + slow * hand.penalty
        if slow:
            hand.penalty *= 2
        else:
            hand.tolerance *= 2

    def dismiss(self, hand: Hand) -> None:
        import ray

        ray.kill(hand.actor)
        self.hands.remove(hand)
        hand.state, hand.call = "gone", None

    def replace(self, dead: Hand) -> Hand | None:
        """On this machine a successor is worth waiting for: no other worker's episodes end."""
        place = self.hands.index(dead)
        self.dismiss(dead)
        if not (dead.local and dead.share):
            log.warning("a worker on %s is lost, and training goes on without it", dead.host)
            return None
        log.warning("worker %d died, and a new one takes its place", place)
        self.hands.insert(place, successor := self._hire(self.new_share(dead.share.envs)))
        self.muster([successor])
        return successor if successor.state == "ready" else None

    def close(self) -> None:
        import ray

        if closing := [hand.actor.close.remote() for hand in self.ready]:
            ray.wait(closing, num_returns=len(closing), timeout=CLOSE_SECONDS)
        for hand in list(self.hands):
            self.dismiss(hand)
