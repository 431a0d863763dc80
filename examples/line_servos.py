"""A driver from outside the package, for a controller that speaks lines of text.

    ID           ->  LINESERVO <version>
    GET          ->  <1 if powered, else 0> <angle> <angle> ...
    SET <speed> <angle> <angle> ...     powers the servos and moves them
    OFF

A robot file names it as `model: line_servos:MODEL`.
"""

from dataclasses import replace

import numpy as np
from rollyard.hardware_actors.drivers.base import Driver, Sample, retried
from rollyard.hardware_actors.drivers.ssc32 import AL5B
from rollyard.hardware_actors.emulators.base import Emulator
from rollyard.hardware_actors.faults import BadReply, Fault


class LineServos(Driver):
    @staticmethod
    def traffic(joints):
        return 6 + 7 * joints, 10 + 7 * joints

    def _ask(self, request):
        reply = b""
        for chunk in self.link.ask(request + b"\n", 64):
            if (reply := reply + chunk).endswith(b"\n"):
                return reply.split()
        raise BadReply("the controller does not answer")

    def _get(self):
        try:
            return np.array(self._ask(b"GET"), float).reshape(1 + len(self.servos))
        except ValueError:
            raise BadReply("the controller's answer is garbled") from None

    def connect(self):
        words = retried(lambda: self._ask(b"ID"))
        if words[:1] != [b"LINESERVO"]:
            raise Fault("this is not a line-servo controller")
        return b" ".join(words).decode()

    def sense(self):
        return Sample({"position": self._get()[1:]})

    def holding(self, pose):
        return bool(retried(self._get)[0])

    def power_on(self, pose, speed):
        self.move(pose, speed, 0)

    def move(self, pose, speed, seconds):
        self.link.send(f"SET {' '.join(f'{x:.3f}' for x in (speed, *pose))}\n".encode())

    def power_off(self):
        self.link.send(b"OFF\n")


class LineServosEmulator(Emulator):
    """Optional. With it, `emulated:line_servos:MODEL` works wherever a robot does."""

    def power_cycle(self):
        self._rest = b""

    def receive(self, data):
        *lines, self._rest = (self._rest + data).split(b"\n")
        plant, replies = self.plant, []
        for word, *numbers in filter(None, map(bytes.split, lines)):
            if word == b"ID":
                replies.append(b"LINESERVO 1\n")
            elif word == b"GET":
                angles = " ".join(f"{angle:.3f}" for angle in plant.position)
                replies.append(f"{plant.powered.any():d} {angles}\n".encode())
            else:
                for joint in range(len(plant.powered)):
                    plant.power(joint, word == b"SET")
                    if numbers:
                        plant.aim(joint, float(numbers[1 + joint]), float(numbers[0]))
        return replies


# The AL5B's URDF, joints and park pose, on this controller.
MODEL = replace(AL5B, driver=LineServos, baud=115_200, emulator="line_servos:LineServosEmulator")
