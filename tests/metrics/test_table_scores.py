import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter
from scipy.stats import ks_2samp

import imle
from imle.data.schema import Column
from imle.metrics.discrepancy import discrepancy
from imle.metrics.trees import Trees
from imle.objectives.energy import kernel_scores
from imle.objectives.table_errors import column_errors, pair_errors

COLUMNS = Column("x"), Column("y"), Column("side", "category", ("a", "b"))


def rows(seed, n=600):
    x, noise = np.random.default_rng(seed).normal(size=(2, n))
    return np.c_[x, x + 0.1 * noise, x > 0]


def test_errors_agree_with_their_definitions():
    ours, real = rows(0), rows(1) + np.array([0.5, 0, 0])
    ours[:, 2] = np.arange(600) < 60
    expected = [*(ks_2samp(ours[:, at], real[:, at]).statistic for at in (0, 1)), real[:, 2].mean() - 0.1]
    assert column_errors(COLUMNS, ours, real) == pytest.approx(expected)
    same, independent = np.array([[0.0, 0], [1, 1]]), np.array([[0.0, 0], [0, 1], [1, 0], [1, 1]])
    assert pair_errors([COLUMNS[2]] * 2, same, independent).tolist() == [[0, 0.5], [0.5, 0]]


def test_right_columns_in_wrong_rows_are_seen():
    trees, good = Trees(COLUMNS, rows(1)), rows(0)
    shuffled = np.random.default_rng(0).permuted(good, axis=0)
    assert trees.detector(good) == pytest.approx(0.5, abs=0.06)
    assert trees.detector(shuffled) > 0.9
    assert trees.utility(good, 2)["utility_auc"] > 0.99 > 0.75 > trees.utility(shuffled, 2)["utility_auc"]
    assert trees.utility(good, 1)["utility_r2"] > 0.95
    assert pair_errors(COLUMNS, shuffled, rows(1))[0, 1] > 0.6 > 0.2 > pair_errors(COLUMNS, good, rows(1))[0, 1]


def test_blur_lowers_the_match_distance_but_not_the_discrepancy():
    data = imle.data.digits()
    sharp, real = data.train[:300], data.validation[:]
    blurred = torch.from_numpy(gaussian_filter(sharp.numpy(), (0, 0, 0.4, 0.4)))
    assert imle.nearest(real, blurred)[0].mean() < imle.nearest(real, sharp)[0].mean()
    assert discrepancy(blurred, real) > 5 * abs(discrepancy(sharp, real))


def test_the_energy_score_is_a_gaussians_closed_form():
    assert kernel_scores(torch.randn(8, 20_000, 1), torch.randn(20_000, 1)).mean() == pytest.approx(
        np.pi**-0.5, abs=0.01
    )
