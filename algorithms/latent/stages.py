"""The three networks that are trained one after another, each with its loss."""

from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ...envs.body import Array
from ...envs.spec import Part
from ..parameters import Parameters
from ..tape import taped
from .controls import Controls
from .encoder import dense
from .pixels import PixelLayer
from .settings import AcroSettings, Bottleneck, PclastSettings
from .walks import Walks

LEAST_DEVIATION = 0.03
"""Of an inferred action, whose range is -1 to 1."""
COMMITMENT = 0.25
REVIVAL = 0.02
"""The chance that a code which a batch did not use moves to one of the batch's latents."""
CPU = torch.device("cpu")


class Stage(ABC):
    name: str
    updates: int
    parameters: Parameters

    @abstractmethod
    def loss(self, rng: np.random.Generator) -> Tensor:
        """On a new random batch."""

    def weights(self) -> dict[str, Array]:
        """Those that the trained policy needs."""
        arrays = self.parameters.arrays().items()
        return {key: value for key, value in arrays if key.startswith(f"{self.name}.")}


class Inverse(Stage):
    """The encoder learns what tells the first action between two views k steps apart.

    Only this loss reaches the encoder, so what actions do not affect has no reason to be in it.
    """

    name = "state"

    def __init__(
        self,
        settings: AcroSettings,
        view: Part,
        controls: Controls,
        walks: Walks,
        rng: np.random.Generator,
    ) -> None:
        self._settings, self._controls, self._walks = settings, controls, walks
        self.updates, size = settings.encoder_updates, settings.latent
        self._pixels = PixelLayer(
            view, walks.views, settings.features, settings.filters, settings.pyramid
        )
        self._encoder = dense("state", settings.features, settings.hidden, size)
        inputs, outputs = 2 * size + settings.lookahead, controls.size + controls.continuous
        self._head = dense("inverse", inputs, settings.inverse_hidden, outputs)
        # The later the second view, the less it says about the first action.
        self._odds = 1 / np.arange(1, settings.lookahead + 1) ** 2
        weights = self._pixels.initial_weights(rng)
        weights |= self._encoder.initial_weights(rng, 2**0.5, 1.0)
        weights |= self._head.initial_weights(rng, 2**0.5, 0.1)
        if neck := settings.bottleneck:
            shape = (neck.groups, neck.codes, size // neck.groups)
            weights["state.codebooks"] = rng.normal(0, 0.5, shape)
            weights["noise"] = np.full(size, -3.0)
        self.parameters = Parameters(weights, CPU)

    def loss(self, rng: np.random.Generator) -> Tensor:
        weights, settings, controls = self.parameters.weights, self._settings, self._controls
        first, gaps = self._walks.pairs(rng, settings.batch, self._odds)
        features = self._pixels(weights, np.concatenate((first, first + gaps)))
        latent, loss = taped(self._encoder, weights, features), torch.zeros(())
        if settings.bottleneck:
            latent, loss = self._narrowed(latent, settings.bottleneck, rng)
        now, later = latent.chunk(2)
        gap = torch.from_numpy(np.eye(settings.lookahead, dtype=np.float32)[gaps - 1])
        output = taped(self._head, weights, torch.cat((now, later - now, gap), dim=1))
        taken, count = torch.from_numpy(self._walks.controls[first]), controls.continuous
        deviation = functional.softplus(output[:, controls.size :]) + LEAST_DEVIATION
        miss = (output[:, :count] - taken[:, :count]) / deviation
        loss = loss + (0.5 * miss.square() + deviation.log()).sum() / len(first)
        for span in controls.scores:
            loss = loss + functional.cross_entropy(output[:, span], taken[:, span])
        return loss

    def _narrowed(
        self, mean: Tensor, neck: Bottleneck, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        """The latent after the bottleneck, and the bottleneck's loss."""
        log_noise, books = (self.parameters.weights[key] for key in ("noise", "state.codebooks"))
        noise = log_noise.exp()
        divergence = 0.5 * (mean.square().mean(dim=0) + noise.square() - 1).sum() - log_noise.sum()
        latent = mean + noise * torch.from_numpy(rng.standard_normal(mean.shape, np.float32))
        groups = latent.view(len(mean), neck.groups, -1).transpose(0, 1)
        with torch.no_grad():
            scores = torch.baddbmm(books.square().sum(dim=2)[:, None], groups, books.mT, alpha=-2)
            nearest = torch.from_numpy(scores.numpy().argmin(axis=2))
        idle = rng.random(books.shape[:2]) < REVIVAL
        np.put_along_axis(idle, nearest.numpy(), False, axis=1)
        donors = rng.integers(len(mean), size=idle.sum())
        books.detach().numpy()[idle] = groups.detach().numpy()[idle.nonzero()[0], donors]
        codes = books.gather(1, nearest[..., None].expand_as(groups)).transpose(0, 1).flatten(1)
        pull = functional.mse_loss(codes, latent.detach())
        pull = pull + COMMITMENT * functional.mse_loss(latent, codes.detach())
        return latent + (codes - latent).detach(), neck.weight * divergence + pull

    def weights(self) -> dict[str, Array]:
        first = {"pixels": self._pixels.matrix(self.parameters.frozen)}
        return super().weights() | first | {"background": self._walks.background}


class Map(Stage):
    """Tells views a few steps apart from random pairs, by their distance on the map alone."""

    name = "map"

    def __init__(
        self, settings: PclastSettings, walks: Walks, codes: Array, rng: np.random.Generator
    ) -> None:
        self._settings, self._walks, self._codes = settings, walks, codes
        self.updates = settings.map_updates
        self._network = dense("map", settings.latent, settings.map_hidden, settings.map_size)
        weights = self._network.initial_weights(rng, 2**0.5, 0.5)
        self.parameters = Parameters(weights | {"offset": np.ones(1)}, CPU)

    def loss(self, rng: np.random.Generator) -> Tensor:
        weights, settings = self.parameters.weights, self._settings
        first, gaps = self._walks.pairs(rng, settings.batch // 2, np.ones(settings.map_reach))
        latent = torch.from_numpy(self._codes[np.concatenate((first, first + gaps))])
        now, later = taped(self._network, weights, latent).chunk(2)
        # Each view's partner is a random one for all the others.
        squares = now.square().sum(dim=1, keepdim=True) + later.square().sum(dim=1)
        logits = torch.addmm(weights["offset"] - squares, now, later.T, alpha=2).clamp(min=-30)
        return functional.softplus(-logits.diagonal()).mean() + functional.softplus(logits).mean()


class Forward(Stage):
    """Predicts how a control changes the code: both the latent state and its place on the map."""

    name = "forward"

    def __init__(
        self, settings: PclastSettings, walks: Walks, codes: Array, rng: np.random.Generator
    ) -> None:
        self._batch, self._walks, self._codes = settings.batch, walks, codes
        self.updates, size = settings.forward_updates, codes.shape[1]
        inputs = size + walks.controls.shape[1]
        self._network = dense("forward", inputs, settings.forward_hidden, size)
        self.parameters = Parameters(self._network.initial_weights(rng, 2**0.5, 0.1), CPU)

    def loss(self, rng: np.random.Generator) -> Tensor:
        first, _ = self._walks.pairs(rng, self._batch, np.ones(1))
        now = self._codes[first]
        x = torch.from_numpy(np.hstack((now, self._walks.controls[first])))
        change = torch.from_numpy(self._codes[first + 1] - now)
        # Not squared: where a step may or may not pass a corner, the mean of the two is neither.
        miss = taped(self._network, self.parameters.weights, x) - change
        return torch.linalg.vector_norm(miss, dim=1).mean()  # type: ignore[no-any-return]
