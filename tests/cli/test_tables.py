import importlib
import json
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from torch.distributions import Normal

import imle
from imle.cli import evaluate, sample
from imle.errors import UserError
from imle.stats import IMLEEstimator, KSEstimator, MMDBayes, MMDCopula, MMDEstimator, MMDRegressor


@pytest.fixture
def frame(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"=cost in $^$": rng.normal(1e9, 2, 300), "<b>wait": rng.gamma(3, 1e-3, 300), "count": rng.poisson(4, 300)}
    )
    frame.to_csv(tmp_path / "t.csv", index=False)
    return frame


@pytest.mark.parametrize(
    ("overrides", "estimator", "columns"),
    [
        ("", MMDEstimator(), slice(None)),
        ("model=poisson data.columns=[count] estimator.kernel=laplace", MMDEstimator("poisson", kernel="laplace"), [2]),
        (
            "data.columns=count +model.fixed.scale=2 intervals.dependent=true",
            MMDEstimator(fixed={"scale": 2}, dependent=True),
            [2],
        ),
        ("data.columns=count estimator=imle", IMLEEstimator(), [2]),
        ("data.columns=count estimator=ks estimator.draws=5 model=poisson", KSEstimator("poisson", draws=5), [2]),
        (
            "data.columns=count estimator=mmd_bayes +estimator.prior.loc=[Normal,0,1]",
            MMDBayes(prior={"loc": Normal(0.0, 1.0)}),
            [2],
        ),
        ("model=copula +estimator.draws=5", MMDCopula(draws=5), slice(None)),
    ],
)
def test_the_command_gives_the_answer_of_the_python_call(train, frame, tmp_path, capsys, overrides, estimator, columns):
    run = train(tmp_path / "run", "data=table", f"data.path={tmp_path}/t.csv", *overrides.split())
    expected = estimator.fit(frame.iloc[:, columns])
    scores = json.loads((run / "metrics.json").read_text())
    assert {name: scores[f"upper/{name}"] for name in expected.conf_int().index} == expected.conf_int()[
        "upper"
    ].to_dict()
    assert expected.summary() in capsys.readouterr().out
    stored = imle.load(run)
    assert (type(stored.estimator), stored.summary(0.8)) == (type(expected), expected.summary(0.8))
    page = (run / "report.html").read_text()
    assert re.search('id="(fit|copula)"', page)
    assert "<b>" not in page


@pytest.mark.parametrize("overrides", [[], ["model=mlp"], ["model=mlp", "estimator=imle"]])
def test_samples_come_back_in_the_datas_units_with_its_names(train, command, frame, tmp_path, overrides):
    run = train(tmp_path / "run", "data=table", f"data.path={tmp_path}/t.csv", *overrides)
    (tmp_path / "t.csv").unlink()
    command(sample.main, f"run={run}", "n=500", f"out={tmp_path}/s.csv")
    samples = pd.read_csv(tmp_path / "s.csv")
    assert list(samples.columns) == ["'=cost in $^$", "<b>wait", "count"]
    assert (np.abs(samples.mean().to_numpy() - frame.mean()) < 0.5 * frame.std()).all()
    assert samples.nunique().iloc[0] > 400
    assert overrides or samples.std().to_numpy() == pytest.approx(frame.std().to_numpy(), rel=0.25)


def test_a_simulator_from_a_config_opens_only_when_trusted(train, command, frame, tmp_path, monkeypatch):
    (tmp_path / "my_simulator.py").write_text("def draw(p, noise):\n    return p['centre'] + p['width'] * noise\n")
    monkeypatch.chdir(tmp_path)
    model = "model=simulator model.function=my_simulator.draw +model.start={centre:0,width:1} model.positive=[width]"
    run = train(tmp_path / "run", "data=table", "data.path=t.csv", "data.columns=count", *model.split())
    with pytest.raises(UserError, match=r"trust='my_simulator\.draw'"):
        imle.load(run)
    centre = json.loads((run / "metrics.json").read_text())["estimate/centre"]
    assert centre == pytest.approx(MMDEstimator().fit(frame["count"]).params_["loc"], abs=0.01)
    assert imle.load(run, trust="my_simulator.draw").sample(2000, 0).mean() == pytest.approx(centre, abs=0.15)
    with pytest.raises(SystemExit, match="none are held out"):
        command(evaluate.main, f"run={run}", "trust=my_simulator.draw")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("data=table", "data.path=… is required"),
        ("data=table data.path=t.csv data.columns=[cuont]", "no columns named 'cuont'"),
        ("data=table data.path=t.csv model=cauchy", "models one column"),
        ("data=table data.path=t.csv model=binomial", "model.fixed.trials=… is required"),
        ("data=table data.path=t.csv estimator=gan", "estimator=mmd or estimator=imle"),
        ("data=table data.path=t.csv +estimator.bandwith=1", "Did you mean estimator.bandwidth"),
        ("data=table data.path=t.csv intervals.level=95", "between 0 and 1"),
        ("model=gaussian", "fits tables"),
        ("data=table data.path=t.csv model=linear", "data.target=COLUMN"),
        ("data=table data.path=t.csv data.target=count model=cauchy", "cannot depend on other columns"),
        ("data=table data.path=t.csv data.target=count model=logistic", "Only binary classification"),
        ("data=table data.path=t.csv estimator=mmd_bayes +estimator.prior.loc=[kl,1]", "name a torch distribution"),
    ],
)
def test_mistakes(train, frame, tmp_path, monkeypatch, overrides, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match=re.escape(message)):
        train(tmp_path / "run", *overrides.split())
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_a_table_fit_never_imports_lightning(frame, tmp_path):
    script = "import sys, imle.cli.train as cli; cli.main(); assert 'lightning' not in sys.modules"
    result = subprocess.run(
        [sys.executable, "-c", script, "data=table", "data.path=t.csv"], cwd=tmp_path, capture_output=True
    )
    assert (result.returncode, result.stderr) == (0, b"")


@pytest.fixture
def plots(tmp_path):
    """The yield is 2 + 3·water, and 5 more on clay. Rows 0 to 4 are mistyped."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"water": rng.random(150), "soil": rng.choice(["clay", "Sand", "sand "], 150)})
    frame["yield"] = 2 + 3 * frame["water"] + 5 * (frame["soil"] == "clay") + rng.uniform(-0.3, 0.3, 150)
    frame.loc[:4, "yield"] += 40
    frame.to_csv(tmp_path / "t.csv", index=False)
    return frame


def test_a_regression_takes_text_as_categories_and_samples_for_new_rows(train, command, plots, tmp_path):
    run = train(tmp_path / "run", "data=table", f"data.path={tmp_path}/t.csv", "data.target=yield")
    scores = json.loads((run / "metrics.json").read_text())
    expected = MMDRegressor().fit(np.c_[plots["water"], plots["soil"] != "clay"], plots["yield"]).coef_
    assert [score for name, score in scores.items() if name.startswith("estimate/")][1:3] == pytest.approx(expected)
    assert expected == pytest.approx([3, -5], abs=0.2)
    assert pd.read_csv(run / "rows.csv").query("outlier")["line"].tolist() == [2, 3, 4, 5, 6]
    assert 'id="regression"' in (run / "report.html").read_text()
    new = pd.DataFrame({"soil": ["clay", "SAND"], "water": [1, 0]})
    assert imle.load(run).predict(new) == pytest.approx([10, 2], abs=0.2)
    (tmp_path / "new.csv").write_text("SOIL;water\nclay;1\nsand;0\n")
    command(sample.main, f"run={run}", f"condition={tmp_path}/new.csv", "n=200", f"out={tmp_path}/s.csv")
    assert pd.read_csv(tmp_path / "s.csv").groupby("soil", sort=False)["yield"].mean().tolist() == pytest.approx(
        [10, 2], abs=0.2
    )


def test_a_target_of_two_words_gets_a_logistic_fit(train, plots, tmp_path):
    run = train(tmp_path / "run", "data=table", f"data.path={tmp_path}/t.csv", "data.target=soil", "data.columns=water")
    share = imle.load(run).sample(2000, 0, [0.5]).mean().item()
    assert share == pytest.approx((plots["soil"] != "clay").mean(), abs=0.05)
    assert imle.load(run).predict_proba([[0.5]])[0, 1] == pytest.approx(share, abs=0.03)
    assert imle.load(run).classes_[0] == "clay"


def test_a_stored_fit_of_overdispersed_counts_draws_their_spread(train, tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(size=500)
    pd.DataFrame({"x": x, "y": rng.poisson(10 * np.exp(x) * rng.gamma(2, 0.5, 500))}).to_csv(
        tmp_path / "t.csv", index=False
    )
    run = train(tmp_path / "run", "data=table", f"data.path={tmp_path}/t.csv", "data.target=y", "model=poisson")
    assert imle.load(run).sample(4000, 0, {"x": 0.0}).std() == pytest.approx(60**0.5, rel=0.15)


def test_a_formula_with_trials_and_weights_is_stored_with_its_run(train, command, tmp_path):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(
        {"Dose (mg)": rng.uniform(1, 9, 90), "site": [*"abc"] * 30, "n": 50, "w": rng.integers(1, 3, 90)}
    )
    rows["dead"] = rng.binomial(50, rows["Dose (mg)"] / (rows["Dose (mg)"] + 3))
    rows.to_csv(tmp_path / "t.csv", index=False)
    formula = "dead ~ scale(log(`dose (mg)`)) + C(site, 'b') + trials(n) + weights(w)"
    run = train(tmp_path / "run", "data=table", f"data.path={tmp_path}/t.csv", f"data.formula={formula}")
    new, stored = pd.DataFrame({"Dose (mg)": [3.0], "site": "c", "n": 1000}), imle.load(run)
    fit = imle.stats.MMDRegressor.from_formula(formula, rows, "binomial")
    assert stored.summary() == fit.summary()
    pd.testing.assert_frame_equal(stored.predict_interval(new, mean=True), fit.predict_interval(new, mean=True))
    assert stored.joint_test("C(site, 'b')") == pytest.approx(fit.joint_test("C(site, 'b')"))
    assert stored.sample(200, 0, new).mean() == pytest.approx(500, abs=30)
    assert pd.read_csv(run / "rows.csv")["leverage"].tolist() == pytest.approx(fit.leverages_)


def test_a_target_of_zeros_and_ones_gets_a_logistic_fit(train, tmp_path):
    x, noise = np.random.default_rng(0).logistic(size=(2, 400))
    pd.DataFrame({"x": x, "y": 1 * (x > noise)}).to_csv(tmp_path / "t.csv", index=False)
    run = train(tmp_path / "run", "data=table", f"data.path={tmp_path}/t.csv", "data.target=y")
    assert imle.load(run).predict_proba({"x": 1.0})[0, 1] == pytest.approx(0.73, abs=0.07)


BLACK_BOX = """
import numpy as np
calls, fatal = 0, None

def draw(params, n, rng):
    global calls
    if (calls := calls + 1) == fatal:
        raise KeyboardInterrupt
    return rng.poisson(params["rate"], n)

roots = np.sqrt
"""


def test_a_killed_fit_of_a_black_box_goes_on_with_its_simulations(train, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "my_box.py").write_text(BLACK_BOX)
    pd.DataFrame({"n": np.random.default_rng(0).poisson(4, 200)}).to_csv("t.csv", index=False)
    box, run = importlib.import_module("my_box"), tmp_path / "run"
    settings = "data=table data.path=t.csv model=black_box model.function=my_box.draw +model.bounds.rate=[0.1,20]"
    settings = [*settings.split(), "estimator.lags=1", "estimator.summaries=my_box.roots"]
    with pytest.raises(SystemExit, match="at least 60"):
        train(run, *settings, "estimator.simulations=5")
    whole = train(tmp_path / "whole", *settings, "estimator.simulations=100")
    box.calls, box.fatal = 0, 71
    with pytest.raises(SystemExit):
        train(run, *settings, "estimator.simulations=100")
    (store := run / "checkpoints/simulations.npy").write_bytes(store.read_bytes()[:-9])
    with pytest.raises(SystemExit, match=r"add trust=my_box\.roots"):
        command(imle.cli.train.main, f"resume={run}", "trust=my_box.draw")
    command(imle.cli.train.main, f"resume={run}", "trust=my_box.draw,my_box.roots")
    assert box.calls == 71 + 31
    assert (run / "summary.txt").read_text() == (whole / "summary.txt").read_text()
    assert "The data beside simulations" in (run / "report.html").read_text()
    assert imle.load(run, trust=box.draw).sample(3000, 0).mean() == pytest.approx(4, abs=0.4)
