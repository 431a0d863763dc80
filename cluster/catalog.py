"""What there is to choose from."""

from contextlib import closing
from typing import Any

from ..algorithms.registry import ALGORITHMS
from ..envs.recipe import EnvRecipe
from ..envs.registry import BATCHED
from .experiment import PRESETS


def catalog(*envs: str) -> dict[str, Any]:
    """Presets, algorithms, robots, and the parameters of the built-in environments or of `envs`."""
    from ..hardware_actors.robot import MODELS

    return {
        "presets": {
            name: path.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")
            for name, path in PRESETS.items()
        },
        "algorithms": {name: schema.__doc__ for name, schema in ALGORITHMS.items()},
        "robots": {name: model.about for name, model in MODELS.items()},
        "environments": {name: _parameters(name) for name in envs or BATCHED},
    }


def _parameters(name: str) -> dict[str, Any]:
    with closing(EnvRecipe(name).make(1)) as env:
        return {
            key: {"unit": p.unit, "nominal": dict(zip(p.parts, p.nominal.tolist(), strict=True))}
            for key, p in env.randomizer.parameters.items()
        }
