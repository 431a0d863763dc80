"""One of RLlib's learners in this process: building it, updating it, and its weights and state."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from math import isfinite
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from ray.rllib.core import ALL_MODULES, DEFAULT_MODULE_ID
from ray.rllib.core.learner.learner import Learner
from ray.rllib.core.learner.torch import torch_learner
from ray.rllib.policy.sample_batch import MultiAgentBatch, SampleBatch
from ray.rllib.utils import metrics
from torch import Tensor, nn

from ...envs.body import Array
from ..neural import NeuralLearner
from .config import rllib_config, rllib_spaces
from .settings import RllibSettings

# What RLlib's learners adapt besides weights and optimizers. Their own `get_state` omits these.
COEFFICIENTS = ("curr_kl_coeffs_per_module", "curr_log_alpha")
TARGET_CLOCKS = ("last_update_ts_by_mid", "_last_update_ts_by_mid")
BOOKKEEPING = ("num_", "last_", "weights_seq_no", "module_train_batch_size")


class Engine:
    """It is given ready batches of tensors, so none of RLlib's episodes or connectors are used."""

    def __init__(self, settings: RllibSettings, owner: NeuralLearner) -> None:
        self._owner, self._sampled, self._trained = owner, 0, 0
        config = rllib_config(settings, owner.setup.policy)
        # RLlib would zero NaN gradients and carry on. Our loop stops at the last sound state.
        config.framework(torch_skip_nan_gradients=True)
        # Asked for a GPU, RLlib would start Ray to find one.
        device = patch.object(torch_learner, "get_device", lambda *_: owner.device)
        with device, _without_deprecation_notices(), self.seeded():
            spaces = {DEFAULT_MODULE_ID: rllib_spaces(owner.actor)}
            self.learner = config.build_learner(spaces=spaces)
        # This ends IMPALA's and APPO's update thread, whose work `update` does in place.
        self.learner.shutdown()
        self.module = self.learner.module[DEFAULT_MODULE_ID]
        self._unreported = False
        for optimizer in self._optimizers().values():
            # The same Adam, in one call where the default makes ten for each tensor.
            optimizer.param_groups[0]["fused"] = True

    @contextmanager
    def seeded(self) -> Iterator[None]:
        """Seed the global generators that RLlib draws from, and put them back afterwards."""
        seed, device = int(self._owner.rng.integers(2**32)), self._owner.device
        gpus, before = [device] if device.type == "cuda" else [], np.random.get_state()
        with torch.random.fork_rng(gpus):
            np.random.seed(seed)
            torch.default_generator.manual_seed(seed)
            if gpus:
                torch.cuda.manual_seed(seed)
            try:
                yield
            finally:
                np.random.set_state(before)

    def actions(self, choice: Tensor) -> Tensor:
        """Our choices as members of RLlib's action space."""
        count = len(self._owner.actor.actions.choices)
        return choice if not count else choice.long() if count > 1 else choice[:, 0].long()

    def update(self, columns: dict[str, Tensor], steps: int, sampled: int) -> None:
        """Learn from a batch that holds `steps` of the `sampled` steps so far."""
        config, self._sampled = self.learner.config, sampled
        # The base class's method, since IMPALA's own only queues the batch for its thread.
        Learner.update(
            self.learner,
            MultiAgentBatch({DEFAULT_MODULE_ID: SampleBatch(columns)}, steps),
            timesteps={
                metrics.NUM_ENV_STEPS_SAMPLED_LIFETIME: sampled,
                metrics.NUM_ENV_STEPS_TRAINED_LIFETIME: self._trained,
            },
            num_epochs=config.num_epochs,
            minibatch_size=config.minibatch_size,
            shuffle_batch_per_epoch=config.shuffle_batch_per_epoch,
            _no_metrics_reduce=True,
        )
        self._trained += int(self.take(metrics.NUM_ENV_STEPS_TRAINED, ALL_MODULES))
        self._unreported = True

    def take(self, name: str, section: str = DEFAULT_MODULE_ID) -> Any:
        """Read and clear one of RLlib's metrics. Reading all would add a tenth to each update."""
        return self.learner.metrics.stats[section][name].reduce(compile=True)

    def figures(self) -> dict[str, float]:
        """The last update's losses and coefficients, under RLlib's names."""
        if not self._unreported:
            return {}
        self._unreported = False
        figures = {
            name: float(value)
            for name, value in self.learner.metrics.reduce(compile=True)[DEFAULT_MODULE_ID].items()
            if not name.startswith(BOOKKEEPING) and not isinstance(value, list)
        }
        # A statistic can be undefined on a sound batch. The loss cannot.
        return {k: v for k, v in figures.items() if isfinite(v) or k == Learner.TOTAL_LOSS_KEY}

    def actor_weights(self) -> dict[str, Array]:
        """RLlib's actor as the weights of our network."""
        module = self.module
        encoder = module.pi_encoder if hasattr(module, "pi_encoder") else module.encoder
        encoder = getattr(encoder, "actor_encoder", encoder)
        *hidden, out = (
            (_array(layer.weight.T), _array(layer.bias))
            for layer in (*encoder.modules(), *module.pi.modules())
            if isinstance(layer, nn.Linear)
        )
        if hasattr(module.pi, "log_std"):
            # Free log deviations are outputs that no input affects.
            out = np.hstack((out[0], 0 * out[0])), np.append(out[1], _array(module.pi.log_std))
        return {
            f"actor.{layer}.{kind}": array
            for layer, pair in (*enumerate(hidden), ("out", out))
            for kind, array in zip(("weight", "bias"), pair, strict=True)
        }

    def _per_module(self, names: tuple[str, ...]) -> dict[str, Any]:
        return {name: getattr(self.learner, name) for name in names if hasattr(self.learner, name)}

    def _tensors(self) -> dict[str, Tensor]:
        coefficients = {k: v[DEFAULT_MODULE_ID] for k, v in self._per_module(COEFFICIENTS).items()}
        return {**self.module.state_dict(), **coefficients}

    def _optimizers(self) -> dict[str, Any]:
        return dict(self.learner.get_optimizers_for_module(DEFAULT_MODULE_ID))

    def state(self) -> dict[str, Any]:
        optimizers = {
            name: {
                str(index): {key: _array(value) for key, value in moments.items()}
                for index, moments in optimizer.state_dict()["state"].items()
            }
            for name, optimizer in self._optimizers().items()
        }
        return {
            "tensors": {name: _array(tensor) for name, tensor in self._tensors().items()},
            "optimizers": optimizers,
            "clocks": {k: v[DEFAULT_MODULE_ID] for k, v in self._per_module(TARGET_CLOCKS).items()},
            "sampled": self._sampled,
            "trained": self._trained,
        }

    def restore(self, state: dict[str, Any]) -> None:
        """Rates and limits come from the settings, so that `resume` can change them."""
        self._sampled, self._trained = state["sampled"], state["trained"]
        for name, tensor in self._tensors().items():
            if not name.endswith("log_std_clip_param_const"):
                tensor.detach().copy_(torch.tensor(state["tensors"][name]))
        for name, clocks in self._per_module(TARGET_CLOCKS).items():
            clocks[DEFAULT_MODULE_ID] = state["clocks"][name]
        for name, optimizer in self._optimizers().items():
            saved = {
                int(index): {key: torch.tensor(value) for key, value in moments.items()}
                for index, moments in state["optimizers"][name].items()
            }
            optimizer.load_state_dict(optimizer.state_dict() | {"state": saved})
            rate = self.learner._optimizer_lr_schedules[optimizer].update(self._sampled)
            self.learner._set_optimizer_lr(optimizer, rate)
        for schedules in self._per_module(("entropy_coeff_schedulers_per_module",)).values():
            schedules[DEFAULT_MODULE_ID].update(self._sampled)


def _array(tensor: Tensor) -> Array:
    return tensor.detach().cpu().numpy().copy()


@contextmanager
def _without_deprecation_notices() -> Iterator[None]:
    """RLlib warns of its own use of its old interfaces, which users can do nothing about."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(before)
