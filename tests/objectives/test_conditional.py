import numpy as np
import pytest
import torch
from scipy import stats

from imle.models.families.regression import NegativeBinomialRegression, PoissonRegression
from imle.objectives.conditional import ConditionalMMD
from imle.objectives.kernels import Kernel


@pytest.mark.parametrize("shape", [None, 3.0])
@pytest.mark.parametrize(("typical", "bandwidth"), [(0.05, 2.0), (3.0, 2.0), (10.0, 5.0)])
def test_the_affinity_of_many_counts_is_the_sum_over_all_counts(shape, typical, bandwidth):
    rng = np.random.default_rng(0)
    means, counts = typical * np.exp(rng.uniform(-1, 1, (6000, 1))), np.arange(400)
    law = stats.poisson(means) if shape is None else stats.nbinom(shape, shape / (shape + means))
    y = law.rvs(random_state=rng).astype(float)
    kernel = np.exp(-4 * (np.sqrt(counts + 3 / 8) - np.sqrt(y + 3 / 8)) ** 2 / bandwidth**2)
    expected = (law.pmf(counts) * kernel).sum(1)

    model = PoissonRegression() if shape is None else NegativeBinomialRegression()
    objective = ConditionalMMD(model, Kernel("gaussian", bandwidth, torch.ones(1)), is_stabilised=True)
    params = {} if shape is None else {"shape": torch.tensor(shape).double()}
    found = objective._affinity_of_counts(params, torch.from_numpy(np.log(means[:, 0])), torch.from_numpy(y[:, 0]))
    np.testing.assert_allclose(found, expected, atol=1e-5 if shape is None else 1e-3)
