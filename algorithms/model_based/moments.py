"""The exact mean and covariance of PILCO's building blocks under a Gaussian input, in torch.

Each block f also gives the matrix G for which cov(x, f) = cov(x) G. By Stein's lemma that is the
expected slope of f, and it carries covariances through a chain of blocks.
"""

from typing import NamedTuple

import torch
from torch import Tensor


class Moments(NamedTuple):
    mean: Tensor
    covariance: Tensor
    slope: Tensor


def joint(mean: Tensor, covariance: Tensor, block: Moments) -> tuple[Tensor, Tensor]:
    """The mean and covariance of [x, f]."""
    cross = covariance @ block.slope
    rows = torch.hstack((covariance, cross)), torch.hstack((cross.T, block.covariance))
    return torch.cat((mean, block.mean)), torch.vstack(rows)


def sines(mean: Tensor, covariance: Tensor, rates: Tensor, phases: Tensor) -> Moments:
    """Of sin(x·rates + phases)."""
    centre, spread = mean @ rates + phases, rates.T @ covariance @ rates
    own = spread.diagonal()
    fade, both = torch.exp(-own / 2), -(own[:, None] + own) / 2
    apart = (torch.exp(both + spread) - both.exp()) * torch.cos(centre[:, None] - centre)
    together = (torch.exp(both - spread) - both.exp()) * torch.cos(centre[:, None] + centre)
    return Moments(fade * centre.sin(), (apart - together) / 2, rates * fade * centre.cos())


def mixed(block: Moments, matrix: Tensor) -> Moments:
    """Of f·matrix."""
    return Moments(block.mean @ matrix, matrix.T @ block.covariance @ matrix, block.slope @ matrix)


def bells(
    mean: Tensor,
    covariance: Tensor,
    points: Tensor,
    lengths: Tensor,
    weights: Tensor,
    inverse: Tensor | None = None,
) -> Moments:
    """Of each output's Σ weight · exp(-|(x - point) / lengths|² / 2). First axes are outputs.

    With `inverse`, the expectation of k'·inverse·k over those bells k is taken off each variance.
    """
    eye, outputs = torch.eye(len(mean), dtype=mean.dtype), len(weights)
    offsets, precision = points - mean, lengths**-2
    widened = covariance + torch.diag_embed(lengths**2)
    solved = torch.linalg.solve(widened, offsets.mT).mT
    shrink = lengths.log().sum(1) - torch.logdet(widened) / 2
    heights = weights * torch.exp(shrink[:, None] - (offsets * solved).sum(2) / 2)
    centre, pulls = heights.sum(1), offsets * precision[:, None]
    at_mean = -(offsets * pulls).sum(2) / 2
    second: dict[tuple[int, int], Tensor] = {}
    for a in range(outputs):
        for b in range(a + 1):
            growth = covariance * (precision[a] + precision[b]) + eye
            half = torch.linalg.solve(growth, covariance) / 2
            left, right = pulls[a] @ half, pulls[b] @ half
            rows = at_mean[a] + (left * pulls[a]).sum(1) - torch.logdet(growth) / 2
            columns = at_mean[b] + (right * pulls[b]).sum(1)
            products = torch.addmm(rows[:, None] + columns, left, pulls[b].T, alpha=2).exp()
            value = weights[a] @ products @ weights[b]
            if a == b and inverse is not None:
                value = value - (inverse[a] * products).sum()
            second[a, b] = second[b, a] = value
    square = torch.stack([second[pair] for pair in sorted(second)]).reshape(outputs, outputs)
    slope = (heights[..., None] * solved).sum(1).T
    return Moments(centre, square - torch.outer(centre, centre), slope)
