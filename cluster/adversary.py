"""`rollyard eval --adversary`: how a trained policy's cost grows with a learned disturbance."""

import json
from contextlib import closing
from pathlib import Path
from typing import Any

from ..algorithms.controller import Fixed
from ..algorithms.learner import Setup
from ..algorithms.policy import Policy
from ..algorithms.robust import AttackSettings
from ..algorithms.rollout import Rollout
from ..tracking.errors import UserError
from ..tracking.files import write_text
from ..tracking.run import Run
from ..tracking.settings import parse
from ..tracking.statistics import summarize
from .experiment import Overrides, parse_overrides
from .results import Which, ready_to_score
from .worker import Evaluator

SECTION = "adversary."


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
    from ..tracking.transfer_plots import draw_costs

    folder, changes = Run.open(run), parse_overrides(overrides)
    keys = {k.removeprefix(SECTION): changes.pop(k) for k in list(changes) if k.startswith(SECTION)}
    if not isinstance(block := changes.pop("adversary", None) or {}, dict):
        raise UserError(f"adversary: should be a block of keys (got {block!r})")
    experiment, victim, seeds = ready_to_score(folder, changes, episodes, seed, checkpoint)
    keys, seed, recipe = block | keys, seeds[0], experiment.recipe(evaluation=True)
    own = experiment.adversary.model_dump() if experiment.adversary else {}
    if keys.get("channel", own.get("channel")) != own.get("channel"):
        own.pop("strength", None)  # It is in the other channel's unit.
    settings = parse(AttackSettings, own | keys, "adversary")

    def scores(policy: Policy) -> dict[str, Any]:
        with closing(Evaluator(recipe)) as evaluator:
            return summarize(evaluator.play(policy, seeds))

    with closing(recipe.make(settings.envs)) as env:
        settings.check(env)
        steps = -(-settings.batch // settings.envs)
        setup = Setup(env.describe(), settings.envs, experiment.policy, seed, experiment.device)
        contest, rollout = settings.contest(Fixed(victim, steps), setup), Rollout(env, (seed, 1))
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
        "episodes": len(seeds),
        "levels": levels,
        "plot": str(plot),
    }
    write_text(folder.path / "adversary.json", json.dumps(result, indent=2) + "\n")
    draw_costs(result, plot)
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
