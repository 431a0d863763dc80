"""What the tasks of this folder share: an observation that is two pictures."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box

from ..body import Array, Body
from ..spec import ObservationLayout, Part
from ..task import Task, TaskEnv


class PicturedTask(Task):
    """It shows the scene as it should be, and then the scene as it is."""

    sensors = ()

    def __init__(self, size: int, shape: tuple[int, ...]) -> None:
        self.observation_space = Box(0, 255, (2, *shape), np.uint8)
        self._shape = (size, 2, *shape)
        goal = Part("goal", 0, shape, image=True)
        self.layout = ObservationLayout((goal, Part("view", goal.span.stop, shape, image=True)))

    def blank(self) -> Array:
        """Black `[instance, goal or view, ...]` pictures."""
        return np.zeros(self._shape, np.uint8)


class PicturedEnv(TaskEnv):
    """To Gymnasium the pictures are one box. Learners see the parts `goal` and `view`."""

    def __init__(self, task: PicturedTask, body: Body, **options: Any) -> None:
        super().__init__(task, body, **options)
        self.observations = task.layout
