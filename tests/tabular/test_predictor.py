import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm, poisson
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import imle
from imle.errors import UserError

SMALL = {"members": 6, "width": 24, "depth": 1}
TINY = {"members": 4, "width": 8, "depth": 1, "max_epochs": 1}


def noisier_to_the_right(n, seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, (n, 3))
    truth = norm(3 * x[:, :1] + 2 * x[:, 1:2] ** 2, 0.5 + 0.3 * x[:, :1])
    return x, truth.rvs(random_state=rng)[:, 0], truth


@pytest.fixture(scope="module")
def fitted():
    return imle.Predictor(max_epochs=10, **SMALL).fit(*noisier_to_the_right(600, 0)[:2])


def test_ranges_and_means_are_near_the_true_ones(fitted):
    x, y, truth = noisier_to_the_right(3000, 1)
    ends = fitted.predict_quantiles(x, [0.05, 0.95])
    is_inside = (ends[:, 0] <= y) & (y <= ends[:, 1])
    assert is_inside.mean() == pytest.approx(0.9, abs=0.03)
    assert [is_inside[side].mean() for side in (x[:, 0] < -0.3, x[:, 0] > 0.3)] == pytest.approx([0.9, 0.9], abs=0.07)
    assert np.abs(ends - truth.ppf([0.05, 0.95])).mean() < 0.2
    assert np.abs(fitted.predict(x) - truth.mean()[:, 0]).mean() < 0.12
    scores = fitted.evaluate(x, y)
    assert scores["cover_90"] == pytest.approx(is_inside.mean(), abs=0.015)
    assert scores["crps"] == pytest.approx(0.5 / np.pi**0.5, rel=0.08)  # a Gaussian's is σ/√π


def test_it_goes_on_beyond_the_data_and_widens_where_an_input_is_missing(fitted):
    inside, beyond, far, missing = fitted.predict_quantiles([[0, 0, 0], [1.6, 0, 0], [4, 0, 0], [np.nan, 0, 0]])
    assert beyond[0] < 4.8 < beyond[2]
    assert far[1] > 7
    assert np.ptp(far) > np.ptp(inside)
    assert missing == pytest.approx([-2.9, 0, 2.9], abs=0.6)


def test_one_wild_response_leaves_the_other_ranges_alone():
    x, y, truth = noisier_to_the_right(600, 0)
    y[5] = 1e6
    ends = imle.Predictor(max_epochs=6, **SMALL).fit(x, y).predict_quantiles(x, [0.05, 0.95])
    assert np.median(np.abs(ends - truth.ppf([0.05, 0.95]))) < 0.3


def test_a_saved_or_pickled_one_gives_the_same(fitted, tmp_path):
    x = np.eye(3)
    fitted.save(tmp_path / "run")
    assert imle.load(tmp_path / "run").quantiles([0.3], x)[..., 0].numpy() == pytest.approx(
        fitted.predict_quantiles(x, [0.3])
    )
    assert np.array_equal(pickle.loads(pickle.dumps(fitted)).sample(x, 5, 0), fitted.sample(x, 5, 0))


def test_two_branches_get_their_shares_and_nothing_lies_between():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, 2000)
    curves = np.stack([2 + np.sin(2 * x), -1 + x / 2])
    y = np.where(np.arange(2000) % 10 < 7, *curves) + rng.normal(0, 0.1, 2000)
    drawn = imle.Predictor(max_epochs=20, **SMALL).fit(x[:, None], y).sample(x[:, None], 5, random_state=0)
    shares = (np.abs(drawn.T - curves[:, None]) < 0.35).mean((1, 2))
    assert shares == pytest.approx([0.7, 0.3], abs=0.02)
    assert shares.sum() > 0.98


@pytest.mark.parametrize("kind", ["count", "zeros"])
def test_exact_quantiles_and_means_are_those_of_its_samples(kind):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (800, 1))
    means = np.exp(1 + x[:, 0])
    y = rng.poisson(means) if kind == "count" else rng.gamma(4, means / 2) * (rng.random(800) < 0.5)
    fitted, new, levels = imle.Predictor(max_epochs=5, **SMALL).fit(x, y), [[-0.7], [0.7]], np.arange(1, 20) / 20
    drawn, quantiles = fitted.sample(new, 20_000, random_state=0), fitted.predict_quantiles(new, levels)
    assert ((drawn[..., None] < quantiles[:, None]).mean(1) < levels + 0.012).all()
    assert ((drawn[..., None] <= quantiles[:, None]).mean(1) > levels - 0.012).all()
    assert fitted.predict(new) == pytest.approx(drawn.mean(1), rel=0.04)
    assert fitted.predict(new) == pytest.approx(np.exp([0.3, 1.7]), rel=0.2)
    assert drawn.min() == 0
    if kind == "count":
        assert (drawn == drawn.round()).all()
        assert np.abs(quantiles - poisson.ppf(levels, np.exp([[0.3], [1.7]]))).mean() < 0.4
    else:
        assert (drawn == 0).mean(1) == pytest.approx([0.5, 0.5], abs=0.07)


def test_a_category_from_text_dates_and_gaps(caplog):
    rng, n = np.random.default_rng(0), 900
    shop, day = rng.choice(["north", "south", None], n), pd.Timestamp("2020") + pd.to_timedelta(np.arange(n), "D")
    chance = np.select([shop == "north", shop == "south"], [0.1, 0.9], 0.5)
    x = pd.DataFrame({"shop": shop, "day": day, "size": np.where(rng.random(n) < 0.3, np.nan, rng.random(n))})
    fitted = imle.Predictor(max_epochs=4, **SMALL).fit(x, np.where(rng.random(n) < chance, "yes", "no"))
    new = x[400:404].assign(shop=["north", "south", None, "east"])
    assert fitted.classes_.tolist() == ["no", "yes"]
    assert fitted.predict_proba(new)[:, 1] == pytest.approx([0.1, 0.9, 0.5, 0.5], abs=0.15)
    assert fitted.predict(new)[:2].tolist() == ["no", "yes"]
    assert "'east', count as missing" in caplog.text
    with pytest.raises(UserError, match="have no quantiles"):
        fitted.predict_quantiles(new)


@pytest.mark.parametrize("shape", [(3,), (4, 5)])
@pytest.mark.slow
def test_several_responses_keep_their_shape_and_their_relation(shape):
    """A random walk, whose steps are far smaller than its spread."""
    rng, size = np.random.default_rng(0), np.prod(shape)
    x = rng.normal(size=(1600, 2))
    y = (2 * x[:, :1] + rng.normal(size=(1600, 1)) + rng.normal(0, 0.2, (1600, size)).cumsum(1)).reshape(-1, *shape)
    fitted = imle.Predictor(max_epochs=4, **SMALL).fit(x[:600], y[:600])
    drawn = fitted.sample(x[:1], 2000, random_state=0)
    assert drawn.shape == (1, 2000, *shape)
    assert np.diff(drawn.reshape(2000, -1)).std(0).mean() == pytest.approx(0.2, rel=0.3)
    low, high = fitted.predict_quantiles(x[600:], [0.05, 0.95]).swapaxes(0, 1)
    assert ((low <= y[600:]) & (y[600:] <= high)).mean() == pytest.approx(0.9, abs=0.04)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_it_passes_scikit_learns_checks(monkeypatch):
    monkeypatch.setitem(imle.tabular.predictor.RECIPE, "steps", 2)  # they fit it some fifty times
    check_estimator(imle.Predictor(**TINY))


def test_it_works_in_a_pipeline():
    x, y, _ = noisier_to_the_right(200, 0)
    assert make_pipeline(StandardScaler(), imle.Predictor(**TINY)).fit(x, y).score(x, y) > 0.7


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: p.predict_quantiles(np.eye(3), [5, 95]), "between 0 and 1"),
        (lambda p: p.sample(np.eye(3), 0), "cannot draw 0"),
        (lambda p: p.predict([[0, np.inf, 0]]), "infinite"),
        (lambda p: p.predict(np.eye(2)), "expecting 3 features"),
        (lambda p: imle.Predictor().fit(np.eye(3), [1, 2, 3]), "at least 8 rows"),
        (lambda p: imle.Predictor().fit(np.eye(9), [np.nan] * 9), "NaN"),
        (lambda p: imle.Predictor(members=1).fit(np.eye(9), range(9)), "members=1"),
    ],
)
def test_a_mistake_is_named(fitted, call, message):
    with pytest.raises(ValueError, match=message):
        call(fitted)
