"""The arms that the reaching and tracking tasks know."""

from dataclasses import dataclass
from pathlib import Path

from ..tracking.errors import unknown
from .bullet import BulletBody, Servo

MODELS = Path(__file__).parent / "models"


@dataclass(frozen=True)
class Arm:
    """A servo arm on a table, and the region in front of it in which goals lie."""

    urdf: Path
    joints: tuple[str, ...]
    tip: str
    home: tuple[float, ...]
    servo: Servo
    tip_noise: float
    """Standard deviation of the measured tip position, in metres."""
    goal_radius: tuple[float, float]
    goal_azimuth: tuple[float, float]
    goal_height: tuple[float, float]

    def simulate(self, size: int, dt: float, substep: float = 0.01) -> BulletBody:
        return BulletBody(
            self.urdf,
            size,
            dt=dt,
            substeps=max(1, round(dt / substep)),
            joints=list(self.joints),
            tip=self.tip,
            servo=self.servo,
            noise={"tip": self.tip_noise},
        )


ARMS = {
    # Lag, compliance and noise are estimates for analogue hobby servos and a webcam.
    "al5b": Arm(
        urdf=MODELS / "al5b.urdf",
        joints=("base", "shoulder", "elbow", "wrist"),
        tip="tip",
        home=(0.0, 0.0, 0.0, 0.0),
        servo=Servo(lag=0.05, compliance=0.05),
        tip_noise=0.001,
        goal_radius=(0.14, 0.26),
        goal_azimuth=(-1.0, 1.0),
        goal_height=(0.05, 0.2),
    ),
    # The wrist's roll and the gripper hardly move the tip, so they stay at zero.
    "so101": Arm(
        urdf=MODELS / "so101.urdf",
        joints=("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex"),
        tip="gripper_frame_link",
        home=(0.0, -0.4, 0.4, 0.7),
        servo=Servo(lag=0.05, compliance=0.02),
        tip_noise=0.0005,
        goal_radius=(0.18, 0.34),
        goal_azimuth=(-1.0, 1.0),
        goal_height=(0.05, 0.22),
    ),
}


def find_arm(name: str) -> Arm:
    if name not in ARMS:
        raise unknown("env_args.arm", name, ARMS)
    return ARMS[name]
