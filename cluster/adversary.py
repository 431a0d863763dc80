"""`rollyard eval --adversary`: how a trained policy's cost grows with a learned disturbance."""

import json
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from ..algorithms.learner import Learner, Request, Setup
from ..algorithms.policy import Policy
from ..algorithms.robust import AdversarySettings, AttackSettings
from ..algorithms.rollout import Rollout
from ..algorithms.stored import StoredPolicy
from ..envs.batch import BatchEnv
from ..envs.fragment import Fragment
from ..tracking.errors import UserError
from ..tracking.files import replacing, write_text
from ..tracking.run import Run
from ..tracking.settings import parse
from ..tracking.statistics import summarize
from .experiment import Experiment, Overrides, parse_overrides
from .results import Which, _under, load_policy
from .worker import Evaluator

SECTION = "adversary."


def _check(settings: AdversarySettings, env: BatchEnv) -> None:
    settings.check(pushable="push_force" in env.disturbances.parameters)


def check_adversary(settings: AdversarySettings, experiment: Experiment) -> None:
    """Raise a `UserError` if the experiment cannot train against this adversary."""
    algorithm = experiment.algorithm
    if algorithm.offline:
        raise UserError(
            f"adversary: {algorithm.name} takes no training steps to disturb. "
            "`rollyard eval --adversary` attacks the finished policy."
        )
    if experiment.robots:
        raise UserError("adversary: it disturbs only simulators, so the run cannot have robots")
    with closing(experiment.recipe().make(1)) as env:
        _check(settings, env)


class _Frozen(Learner):
    def __init__(self, policy: StoredPolicy, steps: int) -> None:
        self._policy, self._steps = policy, steps

    def request(self) -> Request:
        return Request(self._policy, self._steps)

    def update(self, fragments: Sequence[Fragment], progress: float) -> dict[str, float]:
        return {}

    def policy(self) -> StoredPolicy:
        return self._policy

    def state(self) -> dict[str, Any]:
        return {}

    def restore(self, state: dict[str, Any]) -> None:
        pass


def evaluate_adversary(
    run: str | Path,
    overrides: Overrides = (),
    *,
    episodes: int | None = None,
    seed: int = 0,
    checkpoint: Which = "best",
) -> dict[str, Any]:
    """Train a new adversary against a run's policy, at one strength after another.

    Overrides are those of `evaluate`, and the `adversary` keys, which start from the run's own.
    Cost is minus the return. The result also goes into `adversary.json` and `adversary.png`.
    """
    folder, changes = Run.open(run), parse_overrides(overrides)
    seed = changes.pop("seed", changes.pop("eval.seed", seed))
    keys = {k.removeprefix(SECTION): changes.pop(k) for k in list(changes) if k.startswith(SECTION)}
    if not isinstance(block := changes.pop("adversary", None) or {}, dict):
        raise UserError(f"adversary: should be a block of keys (got {block!r})")
    experiment, keys = _under(folder, changes), block | keys
    own = experiment.adversary.model_dump() if experiment.adversary else {}
    if keys.get("channel", own.get("channel")) != own.get("channel"):
        own.pop("strength", None)  # It is in the other channel's unit.
    settings = parse(AttackSettings, own | keys, "adversary")
    episodes = experiment.eval.episodes if episodes is None else episodes
    if episodes < 1 or not isinstance(seed, int) or seed < 0:
        raise UserError("episodes should be at least 1, and seed at least 0")
    victim, recipe = load_policy(run, checkpoint), experiment.recipe(evaluation=True)

    def scores(policy: Policy) -> dict[str, Any]:
        with closing(Evaluator(recipe)) as evaluator:
            return summarize(evaluator.play(policy, range(seed, seed + episodes)))

    with closing(recipe.make(settings.envs)) as env:
        victim.require_fit(env.describe())
        _check(settings, env)
        steps = -(-settings.batch // settings.envs)
        setup = Setup(env.describe(), settings.envs, experiment.policy, seed, experiment.device)
        contest, rollout = settings.contest(_Frozen(victim, steps), setup), Rollout(env, (seed, 1))
        untrained, calm = contest.adversary.request().policy, scores(victim)
        levels = [_level(0.0, calm, calm)]
        for level in range(1, settings.levels + 1):
            contest.strength = settings.limit * level / settings.levels
            for _ in range(0, settings.steps, steps * settings.envs):
                request = contest.request()
                assert request
                contest.update([rollout.run(request)], 0.0)
            attacks = (contest.attacked(victim, a) for a in (contest.adversary.policy(), untrained))
            levels.append(_level(contest.strength, *map(scores, attacks)))
    plot = folder.path / "adversary.png"
    result = {
        "channel": settings.channel,
        "episodes": episodes,
        "levels": levels,
        "plot": str(plot),
    }
    write_text(folder.path / "adversary.json", json.dumps(result, indent=2) + "\n")
    _plot(result, plot)
    return result


def _level(strength: float, learned: dict[str, Any], random: dict[str, Any]) -> dict[str, Any]:
    interval = learned["return_interval"]
    return {
        "strength": strength,
        "cost": -learned["return_mean"],
        "cost_interval": interval and [-interval[1], -interval[0]],
        "random_cost": -random["return_mean"],
        **{key: learned[key] for key in ("success_rate", "error_mean") if key in learned},
    }


def _plot(result: dict[str, Any], path: Path) -> None:
    import matplotlib as mpl
    from matplotlib.figure import Figure

    from ..tracking.plots import STYLE

    columns = {key: [row[key] for row in result["levels"]] for key in result["levels"][0]}
    unit = "N" if result["channel"] == "push" else "share of half the action range"
    with mpl.rc_context(STYLE), replacing(path) as partial:
        figure = Figure(figsize=(6, 4), layout="constrained")
        axes = figure.add_subplot(xlabel=f"strength ({unit})", ylabel="cost (minus the return)")
        axes.plot(columns["strength"], columns["cost"], "o-", label="trained adversary")
        if result["episodes"] > 1:
            low, high = zip(*columns["cost_interval"], strict=True)
            axes.fill_between(columns["strength"], low, high, alpha=0.2)
        axes.plot(columns["strength"], columns["random_cost"], "o--", color="0.6", label="random")
        axes.legend()
        figure.savefig(partial, format="png", dpi=120)
