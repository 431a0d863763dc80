"""Running the ONNX file that `rollyard export` writes."""

import json
import math
from pathlib import Path
from typing import Any, Self

from ..envs.body import Array
from ..envs.recipe import EnvRecipe
from ..tracking.errors import UserError
from .fit import Setting
from .robot import require_rate


class ExportedPolicy:
    def __init__(self, path: str | Path) -> None:
        import onnxruntime

        path = Path(path).expanduser()
        path = path / "policy.onnx" if path.is_dir() else path
        if not path.is_file():
            raise UserError(f"{path} does not exist: `rollyard export RUN` writes it")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        try:
            self._session = onnxruntime.InferenceSession(path, options)
            metadata = self._session.get_modelmeta().custom_metadata_map
            self.facts = {key: json.loads(metadata[key]) for key in ("env", "env_args", "dt")}
            self.facts["joints"] = json.loads(metadata.get("joints", "null"))
        except Exception as error:  # onnxruntime's errors have no common base
            raise UserError(f"{path} is not a policy that Rollyard exported: {error}") from None
        self.shapes = {node.name: tuple(node.shape[1:]) for node in self._session.get_inputs()}
        self.state_size = math.prod(self.shapes.get("state", (0,)))

    def act(self, obs: Array, state: Array, rng: Any) -> tuple[Array, Array, dict[str, Array]]:
        inputs = {"obs": obs.reshape(1, *self.shapes["obs"]), "state": state}
        action, *memory = self._session.run(None, {name: inputs[name] for name in self.shapes})
        return action.reshape(1, -1), memory[0] if memory else state, {}

    def share(self, envs: slice) -> Self:
        return self

    @property
    def recipe(self) -> EnvRecipe:
        return EnvRecipe(self.facts["env"], self.facts["env_args"])

    def require_fit(self, setting: Setting) -> None:
        """Refuse a task that has changed since the policy was trained."""
        joints, rate = self.facts["joints"], 1 / self.facts["dt"]
        if joints not in (None, now := setting.task.metadata.get("joints", setting.joints)):
            raise UserError(f"the policy moves {joints}, but its task now moves {now}")
        require_rate("the policy was trained", rate, 1 / setting.dt)
        if self.shapes["obs"] != setting.task.observation_space.shape:
            raise UserError("the task's observations have changed since the policy was trained")
