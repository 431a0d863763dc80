"""The Robotiq FT 300 force and torque sensor, in its streaming mode."""

import struct
import time

import numpy as np

from ...envs.body import Array
from .link import Link

BAUD, RATE = 19_200, 100
HEADER, FRAME = b"\x20\x4e", 16
COUNTS = np.array([100, 100, 100, 1000, 1000, 1000])
"""In a newton, and in a newton metre."""
UNIT, WRITE_REGISTERS, STREAM_REGISTER, STREAM = 9, 0x10, 410, 0x0200
HUSH = b"\xff" * 50
"""Ends a stream. Only then does the sensor listen to Modbus."""


def sealed(data: bytes) -> bytes:
    """With Modbus's CRC after it."""
    crc = 0xFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0xA001 if crc & 1 else 0)
    return data + struct.pack("<H", crc)


START = sealed(struct.pack(">BBHHBH", UNIT, WRITE_REGISTERS, STREAM_REGISTER, 1, 2, STREAM))


def split(data: bytes) -> tuple[list[Array], bytes]:
    """The wrenches of the sound frames in `data`, and the bytes that may yet become one."""
    wrenches, at = [], 0
    while at + FRAME <= len(data):
        frame = data[at : at + FRAME]
        # The header also occurs within frames, so only the CRC tells where one begins.
        if frame.startswith(HEADER) and sealed(frame[:-2]) == frame:
            wrenches.append(struct.unpack("<6h", frame[2:-2]) / COUNTS)
            at += FRAME
        else:
            at += 1
    return wrenches, data[at:]


class Ft300:
    def __init__(self, port: str) -> None:
        self._link, self._rest = Link(port, BAUD), b""

    def start(self) -> None:
        """Have it stream, whatever it was doing. The stream is the only acknowledgement needed."""
        self._link.send(HUSH)
        time.sleep(self._link.seconds(len(HUSH)) + 0.03)
        self._rest = b""
        self._link.drain()
        self._link.send(START)

    def frames(self) -> list[Array]:
        """The wrenches that have arrived, oldest first. This does not wait."""
        wrenches, self._rest = split(self._rest + self._link.drain())
        return wrenches

    def close(self) -> None:
        self._link.close()
