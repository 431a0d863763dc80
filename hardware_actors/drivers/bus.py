"""What Feetech and Dynamixel servos share: numbered servos with registers, on one wire."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

from ..faults import BadReply, Fault
from ..settings import RobotFile
from .base import TRIES, Driver, retried
from .link import Link

PING, READ, WRITE, SYNC_READ, SYNC_WRITE = 0x01, 0x02, 0x03, 0x82, 0x83
BROADCAST = 0xFE


class Packet(NamedTuple):
    id: int
    code: int
    """A request's instruction, or a reply's error byte."""
    data: bytes = b""


class Protocol(ABC):
    width: ClassVar[int]
    """The bytes in a register address or a length."""
    header: ClassVar[bytes]

    @abstractmethod
    def request(self, packet: Packet) -> bytes: ...

    @abstractmethod
    def reply(self, packet: Packet) -> bytes: ...

    @abstractmethod
    def frame_length(self, data: bytes) -> int:
        """The length of the frame at the start of `data`, or more than there is if not known."""

    @abstractmethod
    def decode(self, frame: bytes, reply: bool) -> Packet | None:
        """The packet in a whole frame, or nothing if it is damaged."""

    def split(self, data: bytes, replies: bool) -> tuple[list[Packet], bytes]:
        """The sound packets in `data`, and the bytes that may yet become one."""
        packets, unfinished, start = [], None, 0
        while (found := data.find(self.header, start)) >= 0:
            end = found + self.frame_length(data[found:])
            if end <= len(data) and (packet := self.decode(data[found:end], replies)):
                packets.append(packet)
                unfinished, start = None, end
                continue
            # A damaged length must not hide the packets behind it, so the search goes on.
            if end > len(data) and unfinished is None:
                unfinished = found
            start = found + 1
        if unfinished is None:
            sizes = range(min(len(self.header) - 1, len(data) - start), -1, -1)
            unfinished = len(data) - next(n for n in sizes if data.endswith(self.header[:n]))
        return packets, data[unfinished:]

    def span(self, address: int, length: int) -> bytes:
        return address.to_bytes(self.width, "little") + length.to_bytes(self.width, "little")

    def sync_read(self, address: int, length: int, ids: Sequence[int]) -> bytes:
        return self.request(Packet(BROADCAST, SYNC_READ, self.span(address, length) + bytes(ids)))

    def sync_write(self, address: int, rows: dict[int, bytes]) -> bytes:
        span = self.span(address, len(next(iter(rows.values()))))
        data = b"".join(bytes([servo]) + row for servo, row in rows.items())
        return self.request(Packet(BROADCAST, SYNC_WRITE, span + data))


class BusDriver(Driver):
    """Reads and writes all servos at once.

    A servo can be set not to acknowledge writes, so every write is a sync write, which draws no
    reply, and those that matter are read back.
    """

    gauges = ("load", "temperature")
    protocol: ClassVar[Protocol]
    torque_register: ClassVar[int]

    def __init__(self, link: Link, servos: dict[str, int], file: RobotFile) -> None:
        super().__init__(link, servos, file)
        self.ids = list(servos.values())
        self.faulty: set[int] = set()
        self._in_step = False
        # No other read has one of these lengths.
        self._markers = zip(itertools.cycle(range(9, 14)), itertools.cycle(self.ids))

    def label(self, servo: int) -> str:
        return f"servo {servo} ({list(self.servos)[self.ids.index(servo)]})"

    def read(self, address: int, length: int) -> list[Packet]:
        """One reply from each servo."""
        if not self._in_step:
            self._catch_up()
        self._in_step = False
        expected = len(self.ids) * len(self.protocol.reply(Packet(0, 0, bytes(length))))
        data, packets = b"", list[Packet]()
        for chunk in self.link.ask(self.protocol.sync_read(address, length, self.ids), expected):
            data += chunk
            packets, rest = self.protocol.split(data, replies=True)
            if len(packets) >= len(self.ids) or (len(data) >= expected and not rest):
                break
        for servo, packet in itertools.zip_longest(self.ids, packets):
            if servo is None:
                raise BadReply("more servos answer than were asked: two may share an ID")
            if packet is None or (packet.id, len(packet.data)) != (servo, length):
                raise BadReply(f"no valid reply from {self.label(servo)}")
        self._in_step = True
        return packets

    def _catch_up(self) -> None:
        """Discard replies that are still on their way.

        Replies carry no sequence number, and a quiet line does not prove that none is to come.
        They do arrive in order, so everything before the answer to a marked request is old.
        """
        for _ in range(min(2, len(self.ids))):
            length, servo = next(self._markers)
            request = self.protocol.request(Packet(servo, READ, self.protocol.span(0, length)))
            data = b""
            for chunk in self.link.ask(request, 2 * length):
                data += chunk
                packets, _ = self.protocol.split(data, replies=True)
                if any((p.id, len(p.data)) == (servo, length) for p in packets):
                    return
        raise BadReply("no servo answers: check their power, the cable, the baud and the IDs")

    def table(self, address: int, length: int) -> dict[int, bytes]:
        return {packet.id: packet.data for packet in retried(lambda: self.read(address, length))}

    def write(self, address: int, rows: dict[int, bytes]) -> None:
        if rows:
            self.link.send(self.protocol.sync_write(address, rows))

    def write_all(self, address: int, value: int) -> None:
        self.confirm(address, dict.fromkeys(self.ids, bytes([value])))

    def confirm(self, address: int, rows: dict[int, bytes]) -> None:
        for _ in range(TRIES):
            self.write(address, rows)
            found = self.table(address, len(rows[self.ids[0]]))
            if found == rows:
                return
        refused = next(servo for servo in rows if found[servo] != rows[servo])
        raise Fault(f"{self.label(refused)} does not accept a write to register {address}")

    def healthy(self, rows: dict[int, bytes]) -> dict[int, bytes]:
        """Without the servos that report a fault, which a new goal could switch back on."""
        return {servo: row for servo, row in rows.items() if servo not in self.faulty}

    def holding(self, pose: object) -> bool:
        return any(row[0] == 1 for row in self.table(self.torque_register, 1).values())

    def power_off(self) -> None:
        self.write_all(self.torque_register, 0)


def bit_names(bits: int, names: dict[int, str]) -> str:
    return ", ".join(name for bit, name in names.items() if bits & bit) or f"error {bits:#04x}"
