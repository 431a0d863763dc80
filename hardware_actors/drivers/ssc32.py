"""The Lynxmotion SSC-32U servo controller, and the AL5B arm that it drives."""

import math
import time
from collections import deque

import numpy as np

from ...envs.arms import ARMS
from ...envs.body import Array
from ..faults import BadReply, Fault
from ..settings import RobotFile
from .base import Driver, Model, Sample, retried
from .link import Link

CENTRE = 1500
PULSE_PER_RADIAN = -10.41 * 180 / math.pi
PULSES = (500, 2500)
QUERY_UNIT = 10
"""A queried pulse comes in these microseconds, rounded in a way that the manual leaves open."""
ESCAPE = b"\x1b"
DOUBTS = 3


class Ssc32(Driver):
    """The board reports the pulses that it sends and nothing about the servos.

    Reading a pulse back still shows that the board is there and has not been reset.
    """

    feedback = False

    def __init__(self, link: Link, servos: dict[str, int], file: RobotFile) -> None:
        super().__init__(link, servos, file)
        self.channels = list(servos.values())
        self.travel = np.sort(
            (np.outer(PULSES, np.ones(len(servos))) - CENTRE) / PULSE_PER_RADIAN, 0
        )
        self._recent: deque[Array] = deque(maxlen=3)
        self._doubts = 0
        self._in_step, self._seen_off = True, False

    @staticmethod
    def traffic(joints: int) -> tuple[int, int]:
        return 5, 7 * joints + 5

    def connect(self) -> str:
        if max(self.channels) > 31:
            raise Fault("joints: the SSC-32U has channels 0 to 31")
        return retried(self._version)

    def _version(self) -> str:
        """Also a marker in the stream of replies, which has no framing of its own."""
        data = b""
        for chunk in self.link.ask(ESCAPE + b"VER\r", 16):
            data += chunk
            if data.endswith(b"\r") and b"SSC32" in data:
                self._in_step = True
                return data[data.rindex(b"SSC32") : -1].decode("ascii", "replace")
        raise BadReply("no SSC-32 answers: check its power, the cable and the baud")

    def _query(self, channels: list[int]) -> Array:
        if not self._in_step:
            self._version()
        self._in_step, data = False, b""
        request = "".join(f"QP{channel}" for channel in channels) + "\r"
        for chunk in self.link.ask(request.encode(), len(channels)):
            if len(data := data + chunk) >= len(channels):
                break
        if len(data) != len(channels):
            raise BadReply("no valid reply from the SSC-32")
        self._in_step = True
        return np.array([QUERY_UNIT * byte for byte in data])

    def sense(self) -> Sample:
        if not self._recent:
            self._query(self.channels[:1])
            return Sample()
        # One channel is all that 9600 baud has time for. The one furthest from the centre
        # differs most from whatever a board reports after a reset.
        joint = int(np.abs(self._recent[-1] - CENTRE).argmax())
        pulse, sent = self._query([self.channels[joint]])[0], [row[joint] for row in self._recent]
        if min(sent) - QUERY_UNIT <= pulse <= max(sent) + QUERY_UNIT:
            self._doubts = 0
            return Sample()
        self._doubts += 1
        if self._doubts < DOUBTS:
            self._in_step = False
            raise BadReply("the SSC-32 reports a pulse that it was not sent")
        self._recent.clear()
        self._seen_off = True
        return Sample({}, ("the SSC-32 lost its pulses: a dip in its supply resets it",), limp=True)

    def holding(self, pose: Array | None) -> bool | None:
        watched = bool(self._recent)
        self._recent.clear()
        if self._seen_off:
            return False
        for _ in range(DOUBTS):
            found = retried(lambda: self._query(self.channels))
            if pose is None:
                break
            pulses = self._pulses(pose)
            # An idle channel may report the centre, so on a new connection that proves nothing.
            telling = watched or np.abs(pulses - CENTRE).max() > 2 * QUERY_UNIT
            # A stop may have cut the last move short.
            if telling and np.abs(found - pulses).max() <= 10 * QUERY_UNIT:
                self._recent.extend([found, pulses])
                return True
        return None if found.any() else False

    def _pulses(self, pose: Array) -> Array:
        return np.rint(CENTRE + PULSE_PER_RADIAN * pose).astype(int)

    def _send(self, pose: Array, timing: str) -> None:
        self._recent.append(pulses := self._pulses(pose))
        self._seen_off = False
        moves = "".join(f"#{c}P{p}" for c, p in zip(self.channels, pulses, strict=True))
        self.link.send(f"{moves}{timing}\r".encode())

    def power_on(self, pose: Array, speed: float) -> None:
        # A channel's first command must have no time or speed: the older board would start
        # that ramp from 500 microseconds.
        self._recent.clear()
        self._send(pose, "")
        time.sleep(self.link.seconds(self.traffic(len(pose))[1]))

    def move(self, pose: Array, speed: float, seconds: float) -> None:
        self._send(pose, f"T{math.ceil(1000 * seconds)}")

    def hold(self, pose: Array, speed: float) -> None:
        self.link.send(ESCAPE + "".join(f"STOP{c}\r" for c in self.channels).encode())

    def power_off(self) -> None:
        self._recent.clear()
        self.link.send(("".join(f"#{channel}L" for channel in self.channels) + "\r").encode())
        self._seen_off = True


AL5B = Model(
    Ssc32,
    baud=9600,
    about="The Lynxmotion AL5B arm on an SSC-32U, with a camera for its tip.",
    urdf=ARMS["al5b"].urdf,
    tip=ARMS["al5b"].tip,
    joints={"base": 0, "shoulder": 1, "elbow": 2, "wrist": 3},
    park={"shoulder": -1.33, "elbow": -1.21},
    emulator="rollyard.hardware_actors.emulators.ssc32:Ssc32Emulator",
)
