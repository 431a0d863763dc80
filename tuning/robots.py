"""The robots for whose lease a sweep's trials queue."""

from contextlib import suppress

from ..cluster.robot_places import offered
from ..cluster.session import inspect
from ..hardware_actors.client import stop
from ..hardware_actors.operations import find_robot, guard_status
from ..hardware_actors.settings import EMULATED
from ..tracking.errors import UserError
from .space import Space


class SharedRobots:
    def __init__(self, space: Space) -> None:
        self._base, searched = space.base, space.dimensions.get("robots")
        options = searched.choice or [] if searched else []
        lists = [space.base, *(space.experiment({"robots": option}, 0) for option in options)]
        named = {entry for experiment in lists for entry in experiment.robots}
        self.shared = sorted(entry for entry in named if not entry.startswith(f"{EMULATED}:"))
        """Not those given as `emulated:MODEL`, of which each trial starts its own."""

    def attached(self) -> bool:
        """Whether one can be reached only from this machine, because no node serves it."""
        return not all(map(offered, self.shared))

    def require_ready(self) -> None:
        """A disarmed robot stops the sweep, which would otherwise fail one trial after another."""
        inspect(self._base)

    def stop(self) -> None:
        """Stop those on this machine at once, before Tune gets round to their trial."""
        for entry in self.shared:
            with suppress(UserError):
                if guard_status(name := find_robot(entry).name):
                    stop([name])
