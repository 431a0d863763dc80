"""The process that `up`, `join` and `robot serve` start. Ray's processes end when it does."""

import json
import logging
import os
import signal
import sys
import threading
import time
from typing import Any

from ..hardware_actors.processes import find_process, is_alive, this_process
from ..tracking.errors import TrainingError, UserError
from ..tracking.files import write_text
from .head import node_file
from .node import Plan, admitted, attend, running

log = logging.getLogger("rollyard")
COMMAND = [sys.executable, "-P", "-m", f"{__package__}.keeper"]
RETRY_SECONDS = 2


def _note(plan: Plan, state: str, **more: Any) -> None:
    facts = {"plan": vars(plan), "keeper": this_process(), "state": state}
    write_text(node_file(plan.label), json.dumps(facts | more))


def _wait_for_head(plan: Plan) -> None:
    told = ""
    while True:
        time.sleep(RETRY_SECONDS)
        try:
            admitted(plan)
            return
        except Exception as error:
            if str(error) != told:
                _note(plan, "waiting", error=(told := str(error)))
                log.info("%s", told)


def _end_with(owner: dict[str, Any]) -> None:
    process = find_process(owner)
    while process and is_alive(process):
        time.sleep(0.5)
    os.kill(os.getpid(), signal.SIGTERM)


def keep(plan: Plan, again: bool) -> None:
    if plan.owner:
        threading.Thread(target=_end_with, args=[plan.owner], daemon=True).start()
    try:
        if again:
            _wait_for_head(plan)
        with running(plan) as node:
            _note(plan, "running")
            attend(node, plan)
    except (UserError, TrainingError) as error:
        log.info("%s", error)
        if not again:
            return _note(plan, "failed", error=str(error), mistake=isinstance(error, UserError))
    if plan.job_port is None:
        # A node that was cut off, or whose head was restarted, comes back by itself. Ray's
        # library remembers the old cluster, so that takes a new process.
        os.execv(sys.executable, [*COMMAND, json.dumps(vars(plan)), "again"])
    return None


if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(message)s")
    log.setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    keep(Plan(**json.loads(sys.argv[1])), again=len(sys.argv) > 2)
