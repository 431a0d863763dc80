"""What can go wrong with a robot."""

from ..tracking.errors import TrainingError


class Fault(TrainingError):
    """The robot cannot go on. It is disarmed until a person arms it again."""


class Disconnected(Fault):
    """The serial port, or the guard, has gone."""


class BadReply(Fault):
    """One reply was missing, corrupt or implausible. Asking again may work."""


class LostSight(Fault):
    """The camera does not see the marker. It ends an episode, but does not disarm."""
