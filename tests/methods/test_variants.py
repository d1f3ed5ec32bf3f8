from functools import partial

import lightning
import pytest
import torch

import imle
from imle.models import MLP
from imle.training.trainer import make_trainer


def fit(estimator, data, epochs):
    quiet = {
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    lightning.Trainer(max_epochs=epochs, accelerator="cpu", **quiet).fit(estimator, data)
    return estimator


def test_a_match_is_replaced_once_it_is_learned_or_old():
    rule, chosen = imle.AdaptiveRematching(0.1, youngest=5, oldest=20), torch.arange(2)
    rule.reset(2, 1, torch.device("cpu"))
    nobody, now = torch.zeros(2, dtype=torch.bool), lambda latents: torch.tensor([8.9, 9.1])
    assert rule.due(chosen, now).all()
    rule.update(chosen, ~nobody, torch.ones(2, 1), torch.tensor([10.0, 10]), passes=4)
    seen = [rule.due(chosen, now).tolist()]
    for passes in 1, 15:
        assert rule.update(chosen, nobody, torch.empty(0, 1), torch.empty(0), passes).tolist() == [[1], [1]]
        seen.append(rule.due(chosen, now).tolist())
    assert seen == [[False, False], [True, False], [True, True]]


@pytest.mark.parametrize("unit", [1e-3, 1e3])
def test_rejection_takes_its_radius_from_the_data(unit):
    examples, samples, rule = unit * torch.randn(50, 3), unit * torch.randn(400, 3), imle.Rejection(0.8)
    rule.calibrate(examples)
    radius = 0.8 * torch.cdist(examples.double(), examples.double()).kthvalue(2).values.median()
    expected = (torch.cdist(samples.double(), examples.double()).amin(1) > radius).nonzero()[:, 0]
    assert torch.equal(rule.admit(examples, samples).sort().values, expected)


def test_a_radius_that_rejects_everything_still_trains():
    estimator = imle.IMLE(MLP((2,), 2, 32), pool_size=100, steps=20, rejection=imle.Rejection(1e6))
    assert fit(estimator, imle.DataModule(torch.randn(100, 2) + 5), 15).sampler.sample(500).mean() > 4


def test_the_result_is_the_moving_average_of_the_weights():
    class Watched(imle.IMLE):
        def on_train_batch_end(self, *arguments):
            seen.append(self.generator.weight.detach().clone())
            super().on_train_batch_end(*arguments)

    seen = []
    estimator = fit(Watched(torch.nn.Linear(2, 2), 50, steps=10, average=0.6), imle.DataModule(torch.randn(40, 2)), 2)
    expected = seen[0]
    for count, weight in enumerate(seen[1:], 1):
        expected = torch.lerp(weight, expected, min(0.6, (1 + count) / (10 + count)))
    torch.testing.assert_close(estimator.generator.weight.data, expected)


def test_each_label_gets_its_own_examples():
    labels = torch.arange(300) % 3
    data = imle.DataModule(labels[:, None] - 1 + 0.05 * torch.randn(300, 1), conditions=labels)
    sampler = fit(imle.IMLE(MLP((1,), 1, 32, condition=data.condition), pool_size=6), data, 20).sampler
    assert [sampler.sample(99, label=label).median() for label in range(3)] == pytest.approx([-1, 0, 1], abs=0.1)


@pytest.mark.parametrize("strays", [False, True])
def test_copies_of_one_example_draw_in_every_sample_only_with_strays(strays):
    model = torch.nn.Sequential(torch.nn.Linear(4, 32), torch.nn.ReLU(), torch.nn.Linear(32, 3))
    adam = partial(torch.optim.Adam, lr=0.01)
    estimator = imle.IMLE(model, pool_size=96, steps=12, batch_size=16, optimizer=adam, strays=strays)
    make_trainer({"accelerator": "cpu", "max_epochs": 20}, False, []).fit(estimator, imle.DataModule(torch.ones(40, 3)))
    share = ((estimator.sampler.sample(500, 0) - 1).norm(dim=1) < 0.4).float().mean()
    assert share > 0.95 if strays else share < 0.5


def test_a_second_fit_with_patience_ends_on_its_own_best_weights():
    adam = partial(torch.optim.Adam, lr=0.1)
    estimator = imle.IMLE(torch.nn.Linear(1, 1), pool_size=4, optimizer=adam, patience=2)
    for centre in 0, 5:
        values = centre + (1 + centre) * torch.randn(2, 100, 1).sign() / 5
        make_trainer({"accelerator": "cpu", "max_epochs": 12}, False, []).fit(estimator, imle.DataModule(*values))
    assert estimator.sampler.sample(500, 0).mean() > 3
