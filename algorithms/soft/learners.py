"""What each babbling learner makes of its samples."""

from dataclasses import replace

import numpy as np
from sklearn.cluster import KMeans
from sklearn.linear_model import Ridge
from sklearn.neighbors import NearestNeighbors

from ...envs.body import Array
from ...envs.soft.offers import HOME
from ..learner import Setup
from ..stored import StoredPolicy
from .babbling import Babbler, Babbling
from .fitting import fit, through_forward
from .inverse import KinematicsPolicy, StaticsPolicy
from .jacobian import ArcModel, CurvaturePolicy, JacobianPolicy
from .local import LocalPolicy
from .regressors import Regressor, slopes
from .servo import SINGULAR
from .settings import CurvatureSettings, InverseSettings, JacobianSettings, LocalSettings

PAIRS, GOAL_ROUNDS = 6, 8


def linear_fit(commands: Array, tips: Array) -> Array:
    """The Jacobian of the best plane."""
    return np.array(Ridge(1e-6).fit(commands, tips).coef_)


def motions(commands: Array, tips: Array) -> tuple[Array, Array, Array]:
    """Between each pose and its nearest: the mean commands, their change, and the tip's."""
    ends = NearestNeighbors(n_neighbors=PAIRS).fit(commands).kneighbors(return_distance=False)
    pairs = np.column_stack((np.arange(len(commands)).repeat(PAIRS), ends.ravel()))
    a, b = np.unique(np.sort(pairs), axis=0).T
    return (commands[a] + commands[b]) / 2, commands[b] - commands[a], tips[b] - tips[a]


class Probing(Babbling):
    settings: JacobianSettings
    pattern = "probe"

    def fit(self, commands: Array, tips: Array) -> StoredPolicy:
        settings = self.settings
        return JacobianPolicy(
            *self.common, settings.servo, settings.online(), linear_fit(commands, tips)
        )


class Correcting(Babbling):
    settings: CurvatureSettings

    def fit(self, commands: Array, tips: Array) -> StoredPolicy:
        settings = self.settings
        correction = fit(settings, self.setup, commands, tips - ArcModel(self.control)(commands))
        return CurvaturePolicy(
            *self.common, settings.servo, settings.online(), np.eye(self.control.dims), correction
        )


class Local(Babbling):
    settings: LocalSettings

    def fit(self, commands: Array, tips: Array) -> StoredPolicy:
        settings, (where, change, motion) = self.settings, motions(commands, tips)
        size = np.linalg.norm(change, axis=1, keepdims=True) + 1e-9
        rows = np.hstack((where, change / size, motion / size))
        regions = max(min(settings.regions, len(rows) // settings.region_samples), 1)
        centres = KMeans(regions, random_state=self.setup.seed % 2**32).fit(where).cluster_centers_
        finder = NearestNeighbors(n_neighbors=min(settings.region_samples, len(rows))).fit(where)
        return LocalPolicy(
            *self.common,
            servo=settings.servo,
            method=settings.method,
            width=settings.width,
            memory=settings.memory,
            mean=linear_fit(commands, tips),
            centres=centres,
            samples=rows[finder.kneighbors(centres, return_distance=False)],
        )


class Inverse(Babbling):
    settings: InverseSettings

    def __init__(self, settings: InverseSettings, setup: Setup) -> None:
        self.rounds = GOAL_ROUNDS if settings.babbling == "goal" else 1
        self.pattern = "tied" if settings.redundancy == "bias" else "random"
        self._guide: Regressor | None = None
        super().__init__(settings, setup)

    def babbler(self) -> Babbler:
        return replace(super().babbler(), inverse=self._guide)

    def fit(self, commands: Array, tips: Array) -> StoredPolicy:
        settings = self.settings
        if settings.mapping == "kinematics":
            where, change, motion = motions(commands, tips)
            x = np.vstack([np.hstack((where, sign * motion)) for sign in (1, -1)])
            inverse = fit(settings, self.setup, x, np.vstack((change, -change)))
            return KinematicsPolicy(*self.common, settings.servo, inverse)
        inverse = self._statics(commands, tips)
        self._guide = inverse if settings.babbling == "goal" else None
        return StaticsPolicy(*self.common, settings.servo, inverse)

    def _statics(self, commands: Array, tips: Array) -> Regressor:
        settings, setup = self.settings, self.setup
        if settings.redundancy == "weighting":
            chosen = _efficient(commands, tips)
            commands, tips = commands[chosen], tips[chosen]
        if settings.redundancy != "cost" and settings.regressor != "distal":
            return fit(settings, setup, tips, commands)
        smooth = (
            settings
            if settings.regressor == "distal"
            else settings.model_copy(update={"regressor": "elm"})
        )
        forward = fit(smooth, setup, commands, tips)
        if settings.redundancy == "cost":
            commands = _cheapest(forward, commands, tips)
        inverse = fit(settings, setup, tips, commands)
        if settings.regressor == "distal":
            return through_forward(inverse, forward, tips, settings.iterations)
        return inverse


def _efficient(commands: Array, tips: Array) -> Array:
    """Rows drawn by weight. A pose counts the less, the more of its commands' offset is wasted."""
    jacobian, offsets = linear_fit(commands, tips), commands - HOME
    wasted = np.square(offsets - offsets @ np.linalg.pinv(jacobian) @ jacobian).sum(axis=1)
    total = np.cumsum(np.exp(-wasted / (wasted.mean() + 1e-9)))
    return np.asarray(
        np.searchsorted(total, (np.arange(len(total)) + 0.5) / len(total) * total[-1])
    )


def _cheapest(forward: Regressor, commands: Array, tips: Array) -> Array:
    """For each tip, the commands nearest to mid-range that `forward` says will reach it."""
    for step in range(12):
        jacobian = slopes(forward, commands)
        # The last steps only restore the tip.
        home = 0.5 * (HOME - commands) * (step < 8)
        miss = tips - forward(commands) - np.matvec(jacobian, home)
        square = jacobian @ jacobian.mT + SINGULAR**2 * np.eye(tips.shape[1])
        change = (jacobian.mT @ np.linalg.solve(square, miss[..., None]))[..., 0]
        commands = (commands + home + change).clip(0, 1)
    return commands
