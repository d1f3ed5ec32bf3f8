import math

import numpy as np
import pytest
import torch
from prdc import compute_prdc
from scipy.linalg import sqrtm
from sklearn.neighbors import KernelDensity

from imle.data import gaussian_grid
from imle.metrics import (
    Copying,
    FrechetDistance,
    KernelDistance,
    MatchDistance,
    ModeCoverage,
    ParzenScore,
    PrecisionRecall,
)
from imle.report.scores import fails


def scored(metric, samples):
    for batch in samples.split(97):
        metric.update(batch)
    return {name: value.item() for name, value in metric.compute().items()}


def sklearn_density(samples, examples, sigma):
    # One leaf, because in many dimensions the tree's running bounds lose the small terms.
    estimate = KernelDensity(bandwidth=sigma, leaf_size=len(samples)).fit(samples.double().cpu())
    return estimate.score_samples(examples.double().cpu())


@pytest.mark.parametrize("width", [1, 2, 30])
def test_parzen_agrees_with_sklearn_and_finds_the_best_sigma(device, width):
    samples, validation, test = torch.randn(3, 300, width, device=device) * 3 + 100
    scores = scored(ParzenScore([(validation, test)]).to(device), samples)
    expected = sklearn_density(samples, test, scores["parzen_sigma"])
    assert scores["parzen"] == pytest.approx(expected.mean(), abs=1e-5)
    assert scores["parzen_stderr"] == pytest.approx(expected.std(ddof=1) / math.sqrt(300), rel=1e-4)
    best = max(sklearn_density(samples, validation, sigma).mean() for sigma in np.geomspace(0.1, 6, 40))
    assert sklearn_density(samples, validation, scores["parzen_sigma"]).mean() > best - 0.02


def test_parzen_never_tunes_on_test_data():
    samples, validation, test = torch.randn(3, 200, 5)
    sigmas = {scored(ParzenScore([(validation, scale * test)]), samples)["parzen_sigma"] for scale in (1, 9)}
    assert len(sigmas) == 1


def test_with_folds_the_error_is_over_their_means():
    samples, folds = torch.randn(200, 4), [tuple(torch.randn(2, 30, 4) * (1 + fold / 5)) for fold in range(5)]
    means = [scored(ParzenScore([fold]), samples)["parzen"] for fold in folds]
    scores = scored(ParzenScore(folds), samples)
    assert [scores["parzen"], scores["parzen_stderr"]] == pytest.approx(
        [np.mean(means), np.std(means, ddof=1) / 5**0.5]
    )


@pytest.mark.parametrize("k", [1, 3, 5])
@pytest.mark.parametrize("make", [lambda x: 0.7 * x + 0.3, lambda x: x.round(), lambda x: x[:40].repeat(5, 1)])
def test_precision_recall_density_and_coverage_agree_with_prdc(k, make):
    real, samples = torch.randn(400, 6).mul(4).round(), make(4 * torch.randn(300, 6)).mul(8).round() / 8
    expected = compute_prdc(real.double().numpy(), samples.double().numpy(), k)
    assert scored(PrecisionRecall(real, k), samples) == pytest.approx(expected)


@pytest.mark.parametrize("count", [400, 4])
def test_frechet_is_the_closed_form(count):
    real, samples = torch.randn(500, 4) + 1e3, torch.randn(count, 4) @ torch.randn(4, 4) + 1e3 + 1
    a, b = np.cov(real.T), np.cov(samples.T)
    expected = (real.double().mean(0) - samples.double().mean(0)).square().sum() + np.trace(
        a + b - 2 * sqrtm(a @ b).real
    )
    assert scored(FrechetDistance(real), samples)["frechet"] == pytest.approx(expected.item(), rel=1e-6)


def test_the_kernel_distance_is_the_unbiased_mmd_and_draws_from_its_own_stream():
    x, y = torch.randn(2, 200, 5).double() + torch.tensor([0.0, 1])[:, None, None]
    xx, yy, xy = ((a @ b.T / 5 + 1) ** 3 for a, b in [(x, x), (y, y), (x, y)])
    expected = (xx.sum() - xx.trace() + yy.sum() - yy.trace()) / (200 * 199) - 2 * xy.mean()
    state = torch.get_rng_state()
    assert scored(KernelDistance(x), y)["kernel"] == pytest.approx(expected.item())
    assert torch.equal(state, torch.get_rng_state())


def test_match_distance():
    held_out, samples = torch.randn(2, 150, 3)
    expected = torch.cdist(held_out.double(), samples.double()).amin(1).square().mean().item()
    assert scored(MatchDistance(held_out), samples)["match_distance"] == pytest.approx(expected)


def test_with_equal_sets_copying_is_the_plain_share():
    train, held_out, samples = torch.randn(3, 500, 8)
    samples[:100] = train[:100]
    nearer = torch.cdist(samples, train).amin(1) < torch.cdist(samples, held_out).amin(1)
    assert scored(Copying(train, held_out), samples)["copying"] == pytest.approx(nearer.double().mean().item())


@pytest.mark.parametrize(("copied", "expected"), [(0, 0.5), (0.4, 0.643), (1, 1)])
def test_copies_of_a_much_larger_training_set_are_still_seen(copied, expected):
    train, held_out, samples = torch.randn(15_000, 8), torch.randn(3000, 8), torch.randn(5000, 8)
    count = int(5000 * copied)
    samples[:count] = train[-5000:][:count] + 0.01 * samples[:count]
    assert scored(Copying(train, held_out), samples)["copying"] == pytest.approx(expected, abs=0.025)


def smooth_images(count, side=24):
    return torch.nn.functional.interpolate(torch.rand(count, 3, 8, 8), side, mode="bicubic")


@pytest.mark.parametrize("count", [60, 3000])
def test_copies_are_seen_through_flips_and_shifts_and_new_images_pass(count):
    scenes, held_out, new = (
        smooth_images(count, 30),
        *(smooth_images(n, 30)[..., 3:-3, 3:-3] for n in (count // 4, 400)),
    )
    train, moved = scenes[..., 3:-3, 3:-3], scenes[:200, :, 1:-5, 5:-1]
    for copies in moved, moved.flip(3):
        scores = scored(Copying(train, held_out), copies + 0.03 * torch.randn_like(copies))
        assert scores["near_copies"] > 0.95
        assert fails(scores, "copying")
    scores = scored(Copying(train, held_out), new)
    assert scores["near_copies"] == 0
    assert not fails(scores, "copying")


def test_one_plain_training_image_that_wins_every_sample_is_chance_unless_they_copy_it():
    train, held_out = smooth_images(60), smooth_images(12)
    train[0] = 0.5
    scores = scored(Copying(train, held_out), 0.5 + 0.2 * torch.randn(50, 3, 24, 24))
    assert scores["copying"] == 1
    assert not any(fails(scores, key) for key in scores)
    assert fails(scored(Copying(train, held_out), train[[1] * 50]), "near_copies")


def test_modes_count_only_where_samples_gather():
    splits = gaussian_grid()
    real = splits.train[:]

    def score(samples):
        return scored(ModeCoverage(splits.modes, splits.mode_scale, real), samples)

    assert score(real) == pytest.approx(
        {"modes_covered": 25, "on_mode": 1 - math.exp(-4.5), "share_error": 0}, abs=0.005
    )
    assert score(real[real[:, 0] < 3])["share_error"] == pytest.approx(0.2, abs=0.015)
    assert score(real[real[:, 0] < 3])["modes_covered"] == 20
    assert score(10 * torch.rand(10_000, 2) - 5)["modes_covered"] == 0
