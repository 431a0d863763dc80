"""A policy's score against each parameter, inside and beyond the range that it was trained on."""

import json
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from ..algorithms.stored import StoredPolicy
from ..envs.randomize import Randomizer, Rule, Variation
from ..envs.recipe import EnvRecipe
from ..tracking.errors import UserError
from ..tracking.files import write_text
from ..tracking.report import ROBUSTNESS, report
from ..tracking.run import Row, Run
from ..tracking.statistics import summarize
from .experiment import load_experiment
from .worker import Evaluator

QUANTILES = (-0.5, -0.25, 0.0, 0.25, 0.5, 0.75, 1.0, 1.25, 1.5)


def _trained(run: Run, row: Row, rule: Rule, randomizer: Randomizer) -> list[float] | None:
    """The bounds in training at the time of `row`, if they are of the same kind."""
    nominal = randomizer.parameters[rule.name].nominal[rule.parts]
    keys = load_experiment(run.experiment_file).randomize
    if not any(key.partition("/")[0] == rule.name for key in keys):
        still = {"scale": 1.0, "offset": 0.0, "range": float(nominal.mean())}
        return [still[rule.variation.kind]] * 2
    variation = keys.get(rule.key) or keys.get(rule.name)
    if not variation or variation.kind != rule.variation.kind:
        return None
    reach = np.array([row.get(f"adr/{rule.key}/{side}", 1.0) for side in ("low", "high")])
    start = variation.nearest(nominal).mean()
    return list(variation.amount(start + reach * (np.array([0, 1]) - start)).tolist())


def _pinned(recipe: EnvRecipe, rule: Rule) -> Iterator[tuple[float, EnvRecipe]]:
    """Values across and beyond a rule's bounds, without those that are physically impossible."""
    for amount in sorted({float(rule.variation.amount(quantile)) for quantile in QUANTILES}):
        fixed = Variation(**{rule.variation.kind: (amount, amount)})
        pinned = replace(recipe, randomize={**recipe.randomize, rule.key: fixed})
        try:
            pinned.make(1).close()
        except UserError:
            continue
        yield amount, pinned


def robustness_view(
    run: Run, policy: StoredPolicy, env_steps: float, recipe: EnvRecipe, seeds: range
) -> dict[str, Any]:
    """Hold one key of `randomize` at a time, while the others vary. The report shows the result."""
    with closing(recipe.make(1)) as env:
        randomizer = env.randomizer
    if not randomizer.rules:
        raise UserError(
            "--robustness varies the keys of `randomize`, and this run has none. Give some, as in "
            "'randomize.action_delay={range: [0, 0.1]}'"
        )
    view = {}
    row: Row = {}
    for earlier in run.metrics():
        if earlier["env_steps"] <= env_steps:
            row |= earlier
    for rule in randomizer.rules:
        points = []
        for amount, pinned in _pinned(recipe, rule):
            with closing(Evaluator(pinned)) as evaluator:
                points.append({"value": amount, **summarize(evaluator.play(policy, seeds))})
        kind, unit = rule.variation.kind, randomizer.parameters[rule.name].unit
        label = {"scale": "times nominal", "offset": f"{unit}, added", "range": unit}[kind]
        view[rule.key] = {
            "unit": label,
            "trained": _trained(run, row, rule, randomizer),
            "points": points,
        }
    write_text(run.path / ROBUSTNESS, json.dumps(view))
    report(run.path)
    return view
