"""Spiral search under force control, then a compliant push (Chhatpar and Branicky, 2001)."""

from dataclasses import dataclass

import numpy as np

from ...envs.body import Array
from ...envs.peg.settings import PoseSteps
from ...envs.spec import ActionLayout, ObservationLayout
from ..stored import Extras, StoredPolicy
from .settings import SpiralSettings

APPROACH, SEARCH, INSERT = range(3)
MODE, PATH, LEVEL, WAITED, CLOCK, SURFACE = range(6)
TURNED = slice(6, 9)
"""The lean and the wiggle that the reference now holds."""
PROGRESS = 2e-4
"""Sinking this many metres counts as getting on."""


@dataclass(frozen=True)
class Spiral(StoredPolicy):
    """The search ends when the peg drops or catches, and goes on if the push gets nowhere."""

    kind = "spiral"

    settings: SpiralSettings
    steps: PoseSteps
    observations: ObservationLayout
    actions: ActionLayout

    @property
    def state_size(self) -> int:
        return TURNED.stop

    def point(self, path: Array) -> Array:
        """The point, as x + iy, at this length along a spiral that goes out and back in."""
        pitch, radius = self.settings.pitch, self.settings.radius
        whole = np.pi * radius**2 / pitch
        laps, rest = np.divmod(path, 2 * whole)
        reach = np.sqrt(np.minimum(rest, 2 * whole - rest) * pitch / np.pi)
        # It keeps turning the same way on the way back, so it crosses new ground.
        turns = (2 * laps * radius + np.where(rest < whole, reach, 2 * radius - reach)) / pitch
        return np.asarray(reach * np.exp(2j * np.pi * turns))

    def _switch(self, state: Array, height: Array, force: Array) -> None:
        own, mode = self.settings, state[:, MODE]
        landed = (mode == APPROACH) & ((force[:, 2] > own.press / 2) | (height < -2e-3))
        state[landed, SURFACE] = height[landed]
        sunk = state[:, SURFACE] - height
        caught = np.hypot(force[:, 0], force[:, 1]) > own.catch * own.press
        found = (mode == SEARCH) & (caught | (sunk > own.drop))
        fresh = found | (height < state[:, LEVEL] - PROGRESS)
        state[fresh, LEVEL] = height[fresh]
        state[:, WAITED] = np.where(fresh, 0, state[:, WAITED] + self.steps.dt)
        lost = (mode == INSERT) & (state[:, WAITED] > own.patience) & (sunk < own.drop)
        state[landed | lost, MODE], state[found, MODE] = SEARCH, INSERT

    def act(
        self, obs: Array, state: Array, rng: np.random.Generator | None = None
    ) -> tuple[Array, Array, Extras]:
        own, steps, state = self.settings, self.steps, state.copy()
        pose, force, _ = steps.split(obs)
        self._switch(state, pose[:, 2], force)
        searching, inserting = state[:, MODE] == SEARCH, state[:, MODE] == INSERT

        down = np.where(inserting, own.push, own.press)
        moments = np.where(inserting, own.turn_yield, own.levelling)
        step = steps.pressing(force, down, own.side_yield * inserting, moments)

        before = self.point(state[:, PATH])
        state[:, PATH] += own.speed * steps.dt * searching
        travel = self.point(state[:, PATH]) - before
        step[:, 0] += travel.real
        step[:, 1] += travel.imag

        state[:, CLOCK] += steps.dt
        beat = np.exp(2j * np.pi * own.frequency * state[:, CLOCK])
        # Turning about i times the heading lowers the edge that leads.
        lean = (
            own.lean * 1j * np.exp(1j * np.angle(travel)) * searching
            + own.wiggle * beat * inserting
        )
        twist = own.twist * beat.imag * (searching | inserting)
        wanted = np.radians(np.stack((lean.real, lean.imag, twist), axis=1))
        turns = steps.axes - 3
        turn = (wanted - state[:, TURNED])[:, :turns].clip(-steps.strides[3:], steps.strides[3:])
        state[:, TURNED][:, :turns] += turn
        step[:, 3:] += turn
        return steps.action(step, self.actions.size), state, {}
