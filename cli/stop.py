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
    if missing := [name for name in names if name not in stopped]:
        print(
            f"{'note' if stopped else 'error'}: no robot here is called {', '.join(missing)}. One "
            "on another machine is NOT stopped: run this there, or `rollyard job stop JOB`",
            file=sys.stderr,
        )
        sys.exit(0 if stopped else 1)
