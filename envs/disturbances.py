"""What comes between a task and its body: delays, sensor noise and pushes."""

from collections.abc import Mapping

import numpy as np

from .body import Array, Noise, Parameter, Readings
from .streams import Normals, Streams


class DelayLine:
    """Delays each instance's signal by its own number of steps, interpolating fractions."""

    def __init__(self, size: int) -> None:
        self._all = np.arange(size)
        self._whole, self._fraction = np.zeros(size, int), np.zeros((size, 1))
        self._past = np.zeros((0, size, 0))

    def begin(self, ids: Array, steps: Array, value: Array) -> None:
        """Set the delay of `ids`, as if their signal had always been `value`."""
        self._whole[ids], self._fraction[ids, 0] = np.divmod(steps.round(9), 1)
        missing = max(self._whole.max() + 2 - len(self._past), 0)
        if missing:
            width = value.shape[1] - self._past.shape[2]
            self._past = np.pad(self._past, ((0, missing), (0, 0), (0, width)))
        self._past[:, ids] = value

    def __call__(self, value: Array) -> Array:
        self._past[1:] = self._past[:-1]
        self._past[0] = value
        newer, older = self._past[self._whole, self._all], self._past[self._whole + 1, self._all]
        delayed: Array = newer + self._fraction * (older - newer)
        return delayed


class Disturbances:
    """Owns the parameters that every environment has. Those that stay at zero cost nothing."""

    def __init__(
        self,
        streams: Streams,
        dt: float | None,
        sensors: Mapping[str, Noise],
        pushable: bool,
        discrete: bool,
    ) -> None:
        """Without a `dt`, delays count steps. `discrete` commands are delayed by whole steps."""
        unit = "s" if dt else "steps"
        noises = [np.atleast_1d(noise) for noise in sensors.values()]
        first = [noise[0] for noise in noises]
        self._ratios = [noise / noise[0] if noise[0] else 1.0 for noise in noises]
        self.parameters = {"action_delay": Parameter.of(0, unit)}
        if sensors:
            self.parameters |= {
                "observation_delay": Parameter.of(0, unit),
                "sensor_noise": Parameter.of(first, "reading's unit", sensors),
            }
        if pushable:
            self.parameters |= {
                "push_force": Parameter.of(0, "N"),
                "push_interval": Parameter.of(1.0, "s"),
                "push_duration": Parameter.of(0.1, "s"),
            }
        size = streams.size
        self._values = {name: np.tile(p.nominal, (size, 1)) for name, p in self.parameters.items()}
        self._active = {"sensor_noise"} if any(first) else set()
        self._streams, self._dt, self._discrete = streams, dt or 1.0, discrete
        self._all, self._sensors = np.arange(size), tuple(sensors)
        self._command_line = DelayLine(size)
        self._sensor_lines = {name: DelayLine(size) for name in sensors}
        self._normals: dict[str, Normals] = {}
        self._sensed: Readings = {}
        self._force, self._until_push = np.zeros((size, 3)), np.zeros(size)
        self.imposed: Array | None = None
        """An adversary's force, which is added to the next step's push."""

    def set(self, name: str, ids: Array, values: Array) -> None:
        self._values[name][ids] = values
        self._active.add(name)

    def begin_commands(self, ids: Array, rest: Array) -> None:
        if "action_delay" in self._active:
            steps = self._values["action_delay"][ids, 0] / self._dt
            self._command_line.begin(ids, steps.round() if self._discrete else steps, rest)
        if "push_force" in self._active:
            for index in ids:
                self._schedule_push(index)

    def command(self, command: Array) -> Array:
        return self._command_line(command) if "action_delay" in self._active else command

    def begin_sensing(self, ids: Array, readings: Readings) -> Readings:
        """The sensors' output after `ids` were reset. The other instances' rows stay the same."""
        for part, name in enumerate(self._sensors):
            value = readings[name][ids]
            if "observation_delay" in self._active:
                steps = self._values["observation_delay"][ids, 0] / self._dt
                self._sensor_lines[name].begin(ids, steps, value)
            sensed = np.array(self._sensed.get(name, readings[name]))
            sensed[ids] = self._noisy(part, ids, value)
            self._sensed = self._sensed | {name: sensed}
        return {name: self._sensed[name] for name in self._sensors}

    def sense(self, readings: Readings) -> Readings:
        """The readings as the policy gets them."""
        if self._active:
            readings = dict(readings)
            for part, name in enumerate(self._sensors):
                if "observation_delay" in self._active:
                    readings[name] = self._sensor_lines[name](readings[name])
                readings[name] = self._noisy(part, self._all, readings[name])
        self._sensed = readings
        return readings

    def _noisy(self, part: int, ids: Array, value: Array) -> Array:
        if "sensor_noise" not in self._active:
            return value
        name = self._sensors[part]
        if name not in self._normals:
            self._normals[name] = self._streams.normals(value.shape[1])
        deviation = self._values["sensor_noise"][ids, part : part + 1] * self._ratios[part]
        noisy: Array = value + deviation * self._normals[name].draw(ids)
        return noisy

    def push(self) -> Array | None:
        """The mean force on each instance over the coming step, if pushes are on."""
        imposed, self.imposed = self.imposed, None
        if "push_force" not in self._active:
            return imposed
        start, dt = self._until_push, self._dt
        end = start + self._values["push_duration"][:, 0]
        force: Array = self._force * ((end.clip(0, dt) - start.clip(0, dt)) / dt)[:, None]
        self._until_push = start - dt
        for index in np.flatnonzero(end <= dt).tolist():
            self._schedule_push(index)
        return force if imposed is None else force + imposed

    def _schedule_push(self, index: int) -> None:
        rng = self._streams.noise[index]
        direction = rng.standard_normal(3)
        strength = self._values["push_force"][index, 0]
        self._force[index] = strength * direction / np.linalg.norm(direction)
        self._until_push[index] = rng.exponential(self._values["push_interval"][index, 0])
