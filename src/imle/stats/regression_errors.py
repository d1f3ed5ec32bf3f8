"""The sandwich of a regression, which holds also for a coefficient that only a few rows carry."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from imle.models.families.family import Params
from imle.stats.regression_objectives import RowObjective, Sample, over_rows
from imle.stats.uncertainty import expected_share, variance_of_sum

_NODES, _LEAST_CHANCE = 24, 1e-5


def leverages(sample: Sample, params: Params, inliers: Tensor) -> tuple[Tensor, Tensor]:
    """Each case's share in its own fitted value; and what that would be if it counted in full, which can pass 1."""
    information = sample.objective.model.centre(sample.eta(params))[1].square() + 1e-12
    counted = information * inliers * sample.weights
    reach = (
        (sample.design @ torch.linalg.pinv((sample.design.T * counted) @ sample.design, rtol=1e-15, hermitian=True))
        .mul_(sample.design)
        .sum(1)
    )
    return reach * counted / sample.counts, reach * information * (sample.weights / sample.counts).max()


def bread_and_meat(
    objective: RowObjective, vector: np.ndarray, inliers: Tensor, dependent: bool, only_expected: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """H and J/n. The higher a row's leverage, the more responses as the fit expects them stand in for its own.

    Args:
        inliers: for each row, from 1 down to nearly 0 for an outlier, of which the model expects nothing.
    """
    sample, coordinates = objective.sample, objective.coordinates
    params = coordinates.params(torch.from_numpy(vector))
    leverage = leverages(sample, params, inliers)[0].clamp_max(1 - 1e-6)
    share = inliers * (1 if only_expected else torch.from_numpy(expected_share(leverage.numpy())))
    hessian = over_rows(replace(sample, weights=sample.weights * (1 - share)), coordinates).information(vector)
    # A fitted residual is smaller than the true one, by the root of 1 - leverage.
    factors = sample.weights * ((1 - share) / (1 - leverage) / sample.counts).sqrt()
    meat = variance_of_sum(objective.row_gradients(vector) * factors.numpy()[:, None], dependent)
    if len(rows := (share * sample.weights).nonzero()[:, 0]):
        values, chances = sample.objective.model.at(rows).nodes(sample[rows].eta(params), params, _NODES)
        row, node = (chances.expand_as(values) > _LEAST_CHANCE).nonzero().T
        parts, imagined = share[rows[row]] * chances.expand_as(values)[row, node], sample[rows[row]]
        expected = over_rows(replace(imagined, y=values[row, node], weights=imagined.weights * parts), coordinates)
        terms = expected.row_gradients(vector) * (imagined.weights * (parts / imagined.counts).sqrt()).numpy()[:, None]
        hessian, meat = hessian + expected.information(vector), meat + terms.T @ terms
    if not only_expected and np.linalg.eigvalsh(hessian)[0] <= 0:
        return bread_and_meat(objective, vector, inliers, dependent, only_expected=True)
    return hessian, meat
