import numpy as np
import pandas as pd
import pytest
import torch

import imle
from imle.models import Chain, ChainCommittee
from imle.models.condition import Condition
from imle.objectives.soft_minimum import soft_minimum
from imle.runs.sampler import DataSampler


@pytest.mark.parametrize("block", [1, 24])
def test_the_likelihood_sums_to_one_and_is_what_it_samples(block, monkeypatch):
    monkeypatch.setattr("imle.models.networks.chain._BLOCK", block)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"a": rng.choice(["x", "y", None], 300), "b": rng.binomial(12, 0.5, 300) * 1.0})
    frame.loc[:20, "b"] = np.nan
    data = imle.data.table(frame, synthetic=True)
    chain, (low, high) = Chain(data.shape, data.schema, width=8), data.schema.columns[1].support.ends
    chain.start_from(data.train[:])
    with torch.no_grad():
        for weight in chain.weights():
            weight += 0.2 * torch.randn_like(weight)
        rows = torch.cartesian_prod(
            torch.tensor([0, 1, np.nan]), torch.tensor([*np.arange(low, high + 1), np.nan]).float()
        )
        chances = (-soft_minimum(chain.log_terms(data.schema.encode(rows).float()))).exp()
    samples = DataSampler(chain, schema=data.schema).sample(40_000, 0)
    shares = (samples.nan_to_num(-1)[:, None] == rows.nan_to_num(-1)).all(2).double().mean(0)
    assert (chances.sum().item(), shares.sum().item()) == pytest.approx((1, 1), abs=1e-4)
    assert ((shares - chances).abs() < 4 * (chances / len(samples)).sqrt() + 1e-4).all()


def test_the_soft_minimum_becomes_the_papers_as_the_noise_shrinks():
    distances = torch.cdist(torch.randn(9, 3), torch.randn(50, 3)).square().double()
    torch.testing.assert_close(1e-6 * soft_minimum(-distances[:, None] / 1e-6), distances.amin(1))


@pytest.mark.parametrize("columns", [1, 2])
@pytest.mark.parametrize("given", [False, True])
def test_every_weight_that_trains_gets_a_gradient_as_several_devices_require(columns, given):
    model = ChainCommittee((columns,), condition=Condition((3,))) if given else Chain((columns,))
    model.log_terms(torch.randn(5, columns), *[torch.randn(5, 3)] * given).sum().backward()
    assert [name for name, weight in model.named_parameters() if weight.requires_grad and weight.grad is None] == []
