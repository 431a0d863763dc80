"""The drivers' bytes against the makers' check vectors, and the emulators against their SDKs."""

import json
import os
import select
import threading
import tty
from contextlib import closing, contextmanager

import dynamixel_sdk
import numpy as np
import pytest
import scservo_sdk
import serial
from hypothesis import given, settings
from hypothesis import strategies as st
from rig import MODELS, Rig
from rollyard.hardware_actors.device import Device
from rollyard.hardware_actors.drivers.bus import Packet
from rollyard.hardware_actors.drivers.dynamixel import DynamixelProtocol, crc16
from rollyard.hardware_actors.drivers.feetech import (
    FeetechProtocol,
    from_sign_magnitude,
    to_sign_magnitude,
)
from rollyard.hardware_actors.drivers.lerobot import read_calibration
from rollyard.hardware_actors.drivers.link import Link
from rollyard.hardware_actors.emulators.launch import emulated_robot
from rollyard.hardware_actors.faults import Fault
from rollyard.hardware_actors.robot import Robot
from rollyard.tracking.errors import UserError
from support import wait_for

STS, X = FeetechProtocol(), DynamixelProtocol()
h = bytes.fromhex


@pytest.mark.parametrize(
    ("made", "vector"),
    [
        (STS.request(Packet(1, 1)), "FFFF010201FB"),
        (STS.request(Packet(1, 2, STS.span(56, 2))), "FFFF0104023802BE"),
        (STS.request(Packet(1, 3, h("2A00080000E803"))), "FFFF0109032A00080000E803D5"),
        (STS.request(Packet(1, 2, STS.span(3, 2))), "FFFF0104020302F3"),
        (STS.request(Packet(1, 3, h("2801"))), "FFFF0104032801CE"),
        (STS.request(Packet(1, 3, h("1FC50A"))), "FFFF0105031FC50A08"),
        (STS.sync_read(56, 8, [1, 2]), "FFFFFE06823808010236"),
        (STS.sync_read(56, 2, range(1, 7)), "FFFFFE0A82380201020304050626"),
        (STS.sync_write(42, {1: h("0008"), 2: h("0004")}), "FFFFFE0A832A0201000802000439"),
        (X.request(Packet(1, 1)), "FFFFFD0001030001194E"),
        (X.request(Packet(1, 2, X.span(132, 4))), "FFFFFD0001070002840004001D15"),
        (X.request(Packet(1, 3, h("740000020000"))), "FFFFFD0001090003740000020000CA89"),
        (X.request(Packet(1, 8)), "FFFFFD00010300082F4E"),
        (X.request(Packet(1, 3, h("400001"))), "FFFFFD0001060003400001DB66"),
        (X.request(Packet(1, 3, h("620005"))), "FFFFFD000106000362000568E4"),
        (X.request(Packet(1, 2, X.span(70, 1))), "FFFFFD0001070002460001003CA3"),
        (X.request(Packet(1, 3, h("7400FFFFFDFF"))), "FFFFFD00010A00037400FFFFFDFDFF23E5"),
        (X.sync_read(132, 4, [1, 2]), "FFFFFD00FE090082840004000102CEFA"),
        (X.sync_read(132, 4, range(1, 7)), "FFFFFD00FE0D008284000400010203040506B29B"),
        (
            X.sync_write(116, {1: h("96000000"), 2: h("AA000000")}),
            "FFFFFD00FE11008374000400019600000002AA0000008287",
        ),
        (
            X.sync_write(116, {1: h("00080000"), 2: h("00040000")}),
            "FFFFFD00FE1100837400040001000800000200040000984C",
        ),
    ],
)
def test_requests_match_the_vectors(made, vector):
    assert made == h(vector)


@pytest.mark.parametrize(
    ("protocol", "vector", "packet"),
    [
        (STS, "FFFF010200FC", Packet(1, 0)),
        (STS, "FFFF0104001805DD", Packet(1, 0, (1304).to_bytes(2, "little"))),
        (STS, "FFFF010A00000800000000791E55", Packet(1, 0, h("000800000000791E"))),
        (STS, "FFFF020A00FF0700000000772353", Packet(2, 0, h("FF07000000007723"))),
        (X, "FFFFFD000107005500060426655D", Packet(1, 0, h("060426"))),
        (X, "FFFFFD000108005500A60000008CC0", Packet(1, 0, h("A6000000"))),
        (X, "FFFFFD000104005500A10C", Packet(1, 0)),
        (X, "FFFFFD0002080055001F080000BABE", Packet(2, 0, h("1F080000"))),
        (X, "FFFFFD000109005500FFFFFDFDFFDA9E", Packet(1, 0, h("FFFFFDFF"))),
    ],
)
def test_replies_match_the_vectors(protocol, vector, packet):
    assert protocol.split(h(vector), replies=True) == ([packet], b"")
    assert protocol.reply(packet) == h(vector)


def test_the_crc_and_sign_magnitude_numbers():
    assert crc16(b"123456789") == 0xFEE8
    for value, bit, word in ((-709, 11, 0x0AC5), (-100, 10, 0x0464), (-2000, 15, 0x87D0)):
        assert (to_sign_magnitude(value, bit), from_sign_magnitude(word, bit)) == (word, value)


awkward = st.lists(st.sampled_from([0xFF, 0xFF, 0xFD, 0, 1, 0x55]) | st.integers(0, 255)).map(bytes)


@pytest.mark.parametrize("protocol", [STS, X])
@settings(max_examples=200)
@given(noise=awkward, data=awkward, at=st.integers(0), flip=st.integers(1, 255))
def test_parsers_survive_fuzzing(protocol, noise, data, at, flip):
    packets, rest = protocol.split(noise, replies=True)
    assert noise.endswith(rest) and all(protocol.reply(p) in noise for p in packets)
    frame = protocol.reply(packet := Packet(3, 0, data[:40]))
    at %= len(frame)
    early, rest = protocol.split(frame[:at], replies=True)
    assert packet in protocol.split(rest + frame[at:], replies=True)[0] or early
    spoilt = bytearray(frame)
    spoilt[at] ^= flip
    same_shape = [
        p for p in protocol.split(bytes(spoilt), True)[0] if len(p.data) == len(data[:40])
    ]
    assert same_shape == []


@contextmanager
def babbling(seed):
    """A port that answers everything with random bytes, and with sound packets of them."""
    near, far = os.openpty()
    tty.setraw(far)
    rng, done = np.random.default_rng(seed), threading.Event()

    def babble():
        while not done.is_set():
            if select.select([near], [], [], 0.01)[0] and os.read(near, 4096):
                packet = Packet(int(rng.integers(8)), 0, rng.bytes(rng.integers(60)))
                os.write(near, STS.reply(packet) + X.reply(packet) + rng.bytes(rng.integers(40)))

    thread = threading.Thread(target=babble)
    thread.start()
    yield os.ttyname(far)
    done.set()
    thread.join()
    os.close(near)
    os.close(far)


@pytest.mark.parametrize("model", MODELS)
def test_drivers_refuse_a_babbling_device(model):
    robot = Robot(emulated_robot(model, "arm"))
    with babbling(0) as port, closing(Link(port, 1_000_000)) as link:
        link.patience = 0.001
        driver = robot.model.driver.opener(robot.servos, robot.file)(link)
        for call in [driver.connect] * 3 + [driver.sense] * 60:
            with pytest.raises(Fault):
                call()


@pytest.mark.parametrize(
    ("model", "sdk", "version", "number", "torque", "goal", "present", "size"),
    [
        ("so101", scservo_sdk, 0, 777, 40, 42, 56, 2),
        ("dynamixel", dynamixel_sdk, 2.0, 1060, 64, 116, 132, 4),
    ],
)
def test_the_vendors_sdks_operate_the_emulators(
    model, sdk, version, number, torque, goal, present, size
):
    with Rig(model) as rig:
        port, packets = sdk.PortHandler(str(rig.link)), sdk.PacketHandler(version)
        assert port.setBaudRate(1_000_000)
        rig.callback(port.closePort)
        port.setPacketTimeout = lambda _: port.setPacketTimeoutMillis(2000)
        assert packets.ping(port, 1) == (number, 0, 0)
        for servo in (1, 5):
            assert packets.write1ByteTxRx(port, servo, torque, 1) == (0, 0)
        writer, reader = (
            sdk.GroupSyncWrite(port, packets, goal, size),
            sdk.GroupSyncRead(port, packets, present, size),
        )
        for servo, ticks in ((1, 2300), (5, 1800)):
            writer.addParam(servo, list(ticks.to_bytes(size, "little")))
            reader.addParam(servo)
        assert writer.txPacket() == 0

        def arrived():
            assert reader.txRxPacket() == 0
            return np.allclose(
                [reader.getData(i, present, size) for i in (1, 5)], [2300, 1800], atol=2
            )

        wait_for(arrived, 20)
        assert rig.position()[0] == pytest.approx(252 * 2 * np.pi / 4096, abs=0.01)
        assert packets.read2ByteTxRx(port, 1, goal) == (2300, 0, 0)
        rig.bench("fault", servo=1, bits=0x20)
        assert packets.read1ByteTxRx(port, 1, torque) == (0, 0, 0x80 if version else 0x20)


def test_the_ssc32_emulator_follows_the_manual():
    with Rig("al5b") as rig, serial.Serial(str(rig.link), 9600, timeout=10) as port:

        def ask(line, count):
            port.write(line)
            return port.read(count)

        assert ask(b"ver\r", 15) == b"SSC32-V2.50USB\r"
        assert ask(b"#0 P1500 #5P1600\r#0P900\x1bQP0QP5\r", 2) == b"\x96\xa0"
        assert ask(b"#5P1600#0P750S50T2500\rQ\r", 1) == b"+"
        stopped = ask(b"STOP0\rQP0\r", 1)
        assert 140 < stopped[0] <= 150 and ask(b"Q\rQP0\r", 2) == b"+" + stopped
        assert ask(b"#5P3000\rQP5\r#5L\rQP5\r", 2) == b"\xfa\x00"
        port.baudrate, port.timeout = 115200, 0.2
        assert ask(b"VER\r", 1) == b""


def lerobot_entries(rig):
    with closing(Device(rig.robot, str(rig.link))) as device:
        device.connect()
        tables = device.driver.table(0, 34)
    word = lambda servo, at: int.from_bytes(tables[servo][at : at + 2], "little")  # noqa: E731
    return {
        joint: {"id": i, "drive_mode": 0, "homing_offset": from_sign_magnitude(word(i, 31), 11)}
        | {"range_min": word(i, 9), "range_max": word(i, 11)}
        for joint, i in rig.robot.servos.items()
    }


def test_a_lerobot_file_is_found_by_id_checked_and_applied(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_LEROBOT_CALIBRATION", str(tmp_path))
    (path := tmp_path / "robots/so_follower/mine.json").parent.mkdir(parents=True)
    with Rig() as rig:
        rig.bench("poke", servo=1, address=9, data=list(h("E803B80B")))
        rig.bench("place", pose=[453 * 2 * np.pi / 4095, *rig.robot.park[1:]])
        entries = lerobot_entries(rig)
        assert list(entries["shoulder_pan"].values()) == [1, 0, -709, 1000, 3000]
        rig.file.calibration.lerobot = "mine"

        def pan_degrees(**changes):
            path.write_text(
                json.dumps(entries | {"shoulder_pan": entries["shoulder_pan"] | changes})
            )
            with closing(Device(Robot(rig.file), str(rig.link))) as device:
                device.connect()
                return np.degrees(device.measured[0])

        # LeRobot's own figure for raw 2500 in 1000..3000.
        assert pan_degrees() == pytest.approx(43.956, abs=1e-3)
        assert pan_degrees(drive_mode=1) == pytest.approx(-43.956, abs=1e-3)
        with closing(Device(Robot(rig.file), str(rig.link))) as device:
            path.unlink()
            device.connect()
            device.identify()
            assert np.degrees(device.measured[0]) == pytest.approx(-43.956, abs=1e-3)
        with pytest.raises(Fault, match=r"not this arm's.*shoulder_pan"):
            pan_degrees(homing_offset=12)
    for text, message in (
        ('{"motor_names": []}', "before June 2025"),
        ("{", "not JSON"),
        ("[" * 10**5, "not JSON"),
        ("[]", "mine"),
    ):
        path.write_text(text)
        with pytest.raises(UserError, match=message):
            read_calibration(str(path))


@pytest.mark.parametrize(
    ("model", "quirks"),
    [
        ("al5b", {"idle_pulse": 1500, "rounds_query": True, "first_move_ramps_from_500": True}),
        ("so101", {"goal_enables_torque": False, "fine_speed": False, "acknowledges": False}),
        (
            "dynamixel",
            {"turns": -2, "torque_on_keeps_goal": False, "acknowledges": False, "limit_error": 4}
            | {"any_packet_feeds_watchdog": True, "watchdog_drops_torque": True},
        ),
    ],
)
def test_drivers_cope_with_the_other_answer_to_open_questions(model, quirks):
    with Rig(model, quirks) as rig:
        rig.lease().request("end")
        assert rig.position() == pytest.approx(rig.rest(), abs=0.1)
        goals = rig.events()
        assert max(max(goal["speed"][1:3]) for goal in goals[1:]) < 0.55
        assert min(goal["pose"][1] for goal in goals) > rig.robot.park[1] - 0.03
