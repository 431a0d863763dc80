"""What becomes of a trial after each part of its training: ASHA and population-based training."""

import shutil
from collections.abc import Sequence

import numpy as np

from ..tracking.files import replacing
from ..tracking.ledger import Trial, pareto_front
from ..tracking.run import Run
from .settings import SearchSettings
from .space import Picker, Point, Variable

REPLACED_SHARE = 0.25
RESAMPLE_CHANCE = 0.25


def milestones(search: SearchSettings) -> list[float]:
    """The shares of its budget at which a trial is scored."""
    if search.scheduler == "asha":
        return [search.reduction**-rung for rung in reversed(range(search.rungs + 1))]
    parts = search.rounds if search.scheduler == "pbt" else 1
    return [(part + 1) / parts for part in range(parts)]


def passes_rung(trial: Trial, trials: Sequence[Trial], reduction: float) -> bool:
    """ASHA's rule (Li et al., 2020): be among the best of all that have got this far.

    With a cost, being on the rung's Pareto front will also do. Otherwise no small network, which
    learns more slowly, would live to show what it can do.
    """
    rung = len(trial.scores) - 1
    peers = [peer for peer in trials if len(peer.scores) > rung]
    if trial.scores[rung] >= np.quantile([peer.scores[rung] for peer in peers], 1 - 1 / reduction):
        return True
    costed = {peer.name: (peer.cost, peer.scores[rung]) for peer in peers if peer.cost is not None}
    return trial.name in pareto_front(costed)


def donors(population: Sequence[Trial], rng: np.random.Generator) -> dict[str, Trial]:
    """For each of the worst quarter, one of the best quarter (Jaderberg et al., 2017)."""
    ranked = sorted(population, key=lambda trial: trial.scores[-1])
    count = min(max(round(REPLACED_SHARE * len(ranked)), 1), len(ranked) // 2)
    return {weak.name: ranked[-1 - int(rng.integers(count))] for weak in ranked[:count]}


def mutation(point: Point, frozen: Sequence[str], rng: np.random.Generator) -> Picker:
    """Values near `point`. Keys at or under those in `frozen` keep theirs."""

    def pick(variable: Variable) -> float:
        name, low, high = variable.name, variable.low, variable.high
        if name in point and any(f"{name}.".startswith(f"{key}.") for key in frozen):
            return point[name]
        if name not in point or rng.random() < RESAMPLE_CHANCE:
            return variable.draw(rng)
        sign = 1 if rng.random() < 0.5 else -1
        if variable.kind == "loguniform":
            value = point[name] * (high / low) ** (0.1 * sign)
        else:
            step = 0.1 * (high - low)
            value = point[name] + sign * (max(round(step), 1) if variable.whole else step)
        return min(max(value, low), high)

    return pick


def copy_state(donor: Run, receiver: Run) -> None:
    """Make the donor's last checkpoint the receiver's only one."""
    source = donor.checkpoints.newest_first()[0]
    target = receiver.checkpoints.folder / source.name
    with replacing(target) as partial:
        shutil.copyfile(source, partial)
    for path in receiver.checkpoints.newest_first():
        if path != target:
            path.unlink()
