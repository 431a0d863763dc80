"""`rollyard robot stop`."""

import json
import sys

from ..hardware_actors.client import stop
from ..tracking.errors import TrainingError, UserError


def stop_robots(names: list[str], as_json: bool) -> None:
    try:
        stopped = stop(names)
    except (TrainingError, UserError) as error:
        sys.exit(f"error: {error}. Cut the robot's power")
    text = f"Stopped {', '.join(stopped)}." if stopped else "No robot is running on this machine."
    print(json.dumps({"stopped": stopped}) if as_json else text)
