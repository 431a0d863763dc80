"""The calibration files that LeRobot writes for SO-100 and SO-101 arms."""

import json
import os
from pathlib import Path
from typing import Literal

from pydantic import RootModel, ValidationError

from ...tracking.errors import UserError
from ...tracking.settings import Settings


class Motor(Settings):
    id: int
    drive_mode: Literal[0, 1]
    homing_offset: int
    """The servo has already subtracted this from every position that it reports."""
    range_min: int
    range_max: int


def read_calibration(name: str) -> dict[str, Motor]:
    """Each joint's entry in the file with this path or LeRobot id."""
    path = Path(name) if name.lower().endswith(".json") else _find(name)
    try:
        data = json.loads(path.read_bytes())
        if isinstance(data, dict) and "motor_names" in data:
            raise UserError(
                f"{path} has LeRobot's layout from before June 2025, whose offsets are not in "
                "the servos: calibrate again with a current LeRobot"
            )
        return RootModel[dict[str, Motor]].model_validate(data).root
    except UserError:
        raise
    except OSError as error:
        raise UserError(f"calibration.lerobot: cannot read {path}: {error.strerror}") from None
    except ValidationError as error:
        first = error.errors()[0]
        raise UserError(f"{path}: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not JSON: {error}") from None


def _find(name: str) -> Path:
    cache = os.environ.get("HF_HOME", "~/.cache/huggingface")
    home = os.environ.get("HF_LEROBOT_HOME", f"{cache}/lerobot")
    root = Path(os.environ.get("HF_LEROBOT_CALIBRATION", f"{home}/calibration")).expanduser()
    found = sorted(path for path in root.glob("*/so*/*.json") if path.stem == name)
    if len(found) != 1:
        listing = "".join(f"\n  {path}" for path in found)
        raise UserError(
            f"calibration.lerobot: {len(found)} files under {root} have the id '{name}', "
            f"so give the path of the right one{listing}"
        )
    return found[0]
