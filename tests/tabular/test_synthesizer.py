import pickle

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from scipy.stats import ks_2samp
from sklearn.base import clone

import imle
from imle.cli import export
from imle.errors import UserError


@pytest.fixture(scope="module")
def orders():
    rng, n = np.random.default_rng(0), 2500
    is_big = rng.random(n) < 0.3
    price = rng.lognormal(2 + is_big, 0.5).round(2)
    return pd.DataFrame(
        {
            "price": price,
            "size": np.where(is_big, "big", "small"),
            "taxed": (1.2 * price).round(2),
            "refund": np.where(rng.random(n) < 0.92, 0, rng.lognormal(size=n)),
            "stars": np.where(rng.random(n) < 0.1 + 0.5 * is_big, np.nan, rng.integers(1, 6, n)),
        }
    )


@pytest.fixture(scope="module")
def fitted(orders):
    return imle.Synthesizer(max_epochs=12, width=32).fit(orders)


def test_shares_spikes_gaps_and_tight_relations_come_out_right(fitted, orders):
    rows = fitted.sample(5000, random_state=0)
    assert (rows["size"] == "big").mean() == pytest.approx(0.3, abs=0.03)
    assert (rows["refund"] == 0).mean() == pytest.approx(0.92, abs=0.02)
    assert rows["stars"].isna().groupby(rows["size"]).mean().tolist() == pytest.approx([0.6, 0.1], abs=0.06)
    assert set(rows["stars"].dropna()) == {1, 2, 3, 4, 5}
    assert ((rows["taxed"] / rows["price"] - 1.2).abs() < 0.03).mean() > 0.95
    assert rows["price"].equals(rows["price"].round(2))
    assert rows["price"].between(orders["price"].min(), orders["price"].max()).all()
    assert not rows["refund"][rows["refund"] > 0].isin(orders["refund"]).any()


def test_fixed_columns_give_the_rows_that_filtering_would(fitted):
    """`price` comes before both, so it shows whether they are conditioned on rather than just set."""
    rows = fitted.sample(1500, random_state=0, fixed={"size": "big", "stars": None})
    filtered = fitted.sample(10_000, random_state=1).query("size == 'big' and stars != stars")
    assert (rows["size"] == "big").all()
    assert rows["stars"].isna().all()
    assert rows["price"].median() > 16
    assert ks_2samp(rows["price"], filtered["price"]).pvalue > 0.01


@pytest.mark.parametrize(
    ("fixed", "message"),
    [
        ({"size": "huge"}, "not one of big, small"),
        ({"colour": 1}, "no column 'colour'"),
        ({"stars": 7}, "takes only 1, 2, 3, 4, 5"),
        ({"price": 1e5}, "takes only .* to "),
        ({"price": None}, "missing"),
    ],
)
def test_impossible_fixed_values_are_refused(fitted, fixed, message):
    with pytest.raises(UserError, match=message):
        fitted.sample(5, fixed=fixed)


def test_values_that_are_too_rare_together_are_refused(fitted, monkeypatch):
    monkeypatch.setattr("imle.runs.fixed._MOST_DRAWS", 5000)
    with pytest.raises(UserError, match="too rare"):
        fitted.sample(1000, 0, fixed={"taxed": 30})


def test_it_scores_and_draws_itself(fitted, orders):
    scores = fitted.evaluate(orders, target="size")
    assert scores["test/detector"] < 0.65
    assert scores["test/utility_auc"] == pytest.approx(scores["real/utility_auc"], abs=0.05)
    assert fitted.figures(orders).keys() == {"samples", "columns", "pairs"}


@pytest.mark.slow
def test_a_saved_pickled_or_exported_model_gives_the_same_rows(fitted, command, tmp_path):
    fitted.save(tmp_path / "run")
    model, rows = imle.load(tmp_path / "run"), fitted.sample(50, 3)
    assert model.frame(50, 3)["price"].equals(rows["price"])
    assert pickle.loads(pickle.dumps(fitted)).sample(50, 3).equals(rows)
    command(export.main, f"run={tmp_path}/run", f"out={tmp_path}/m.onnx")
    latents = torch.randn(200, model.latent_dim)
    (exported,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"latents": latents.numpy()})
    assert np.isclose(exported, model.decode(latents), rtol=1e-4, atol=0, equal_nan=True).all(1).mean() > 0.95
    assert imle.__path__[0].encode() not in (tmp_path / "m.onnx").read_bytes()


def test_every_type_comes_back_as_it_came_and_identifiers_do_not():
    rng, n = np.random.default_rng(0), 200
    days = pd.Series(pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, n), "D"))
    frame = pd.DataFrame(
        {
            "Unnamed: 0": np.arange(n),
            "customerID": rng.integers(50, size=n),
            "contact": [f"u{user}@example.org" for user in rng.integers(30, size=n)],
            "notes": [f"call {row} back" if row % 5 == 0 else None for row in range(n)],
            7: rng.normal(size=n).astype("float32"),
            "count": pd.array([None, *rng.poisson(30, n - 1)], "Int64"),
            "flag": pd.array(rng.choice([True, False, None], n), "boolean"),
            "level": pd.Categorical(rng.choice([30, 10], n), [30, 10, 20], ordered=True),
            "word": rng.choice(["a", "A", " b", "", "NA"], n),
            "same": "k",
            "empty": np.nan,
            "day": days.mask(rng.random(n) < 0.2),
            "written": days.dt.strftime("%d/%m/%Y"),
            "time": (days + pd.to_timedelta(15 * rng.integers(24, 90, n), "min")).dt.tz_localize("Europe/Paris"),
            "month": days.dt.to_period("M"),
            "wait": pd.to_timedelta(rng.integers(500, size=n), "min"),
            "cost": [f"${cost:.2f}" for cost in rng.lognormal(size=n)],
            "quarters": rng.integers(400, size=n) / 4,
            "huge": rng.integers(10**15, 10**17, n),
        },
    ).sample(frac=1, random_state=0)
    before, state = frame.copy(), torch.get_rng_state()
    model = clone(imle.Synthesizer(max_epochs=1, width=8)).fit(frame)
    rows = model.sample(400, 0)
    assert frame.equals(before)
    assert torch.equal(state, torch.get_rng_state())
    assert model.left_out_ == ["Unnamed: 0", "customerID", "contact", "notes"]
    assert rows.dtypes.equals(frame.dtypes[4:])
    for name in "level", "word", "same", "flag":
        assert set(rows[name]) == set(frame[name])
    for name in 7, "count", "day", "time", "month", "wait", "quarters", "huge":
        assert rows[name].dropna().between(frame[name].min(), frame[name].max()).all()
        assert rows[name].nunique() > 15
    assert rows["empty"].isna().all()
    assert rows["written"].str.fullmatch(r"\d\d/\d\d/202\d").all()
    assert rows["cost"].str.fullmatch(r"\$\d+\.\d\d").all()
    assert (rows["time"].dt.minute % 15 == 0).all()
    assert (rows["quarters"] % 0.25 == 0).all()


def test_a_small_table_stops_early_and_is_not_copied():
    rng = np.random.default_rng(0)
    train, unseen = rng.normal(size=(2, 150, 6))
    model = imle.Synthesizer(width=32).fit(train)
    rows = torch.tensor(model.sample(2000, 0).to_numpy())
    assert model.n_epochs_ < 30
    to_train, to_unseen = (torch.cdist(rows, torch.tensor(real)).amin(1) for real in (train, unseen))
    assert (to_train < to_unseen).float().mean() < 0.6


@pytest.mark.parametrize(
    ("frame", "settings", "message"),
    [
        ({"a": [1.5] * 5}, {}, "at least 12 rows"),
        ({"id": range(50)}, {}, "nothing but identifiers"),
        ({"a": [np.inf, *[0.5] * 20]}, {}, "infinite"),
        ({"a": [1e300, *[0.5] * 20]}, {}, "holds 1e\\+300"),
        ({"a": [0.5] * 20}, {"exclude": ["b"]}, "no columns named 'b'"),
        ({"a": [0.5] * 20}, {"width": 0}, "width=0"),
    ],
)
def test_mistakes(frame, settings, message):
    with pytest.raises(UserError, match=message):
        imle.Synthesizer(**settings).fit(frame)
