import pytest
import torch
from scipy.stats import norm

from imle.data import Schema, Split
from imle.data.schema import Column
from imle.metrics.conditional import baseline_score
from imle.report.scores import score_rows
from imle.runs.forecasts import Forecasts


@pytest.mark.parametrize("spread", [1, 0.3, 0])
def test_scores_are_a_gaussians_closed_forms_and_a_collapse_fails(spread):
    schema = Schema.of_columns([Column("y", scale=10.0)])
    scores = Forecasts(spread * torch.randn(399, 5000, 1), torch.randn(5000, 1), schema).scores()
    assert scores["crps"] == pytest.approx(10 * ((2 + 2 * spread**2) ** 0.5 - spread) / torch.pi**0.5, rel=0.03)
    for level in 50, 90:
        cover = 2 * norm.cdf(spread * norm.ppf(0.5 + level / 200)) - 1
        assert scores[f"cover_{level}"] == pytest.approx(cover, abs=0.02)
    rows = score_rows({f"test/{name}": value for name, value in scores.items()})
    assert rows[-1][3].startswith("FAILS") == (spread < 1)


def test_ties_do_not_bias_the_cover():
    pixels = (torch.rand(20, 3000, 4) < torch.rand(3000, 4) ** 4).float()
    assert Forecasts(pixels[1:], pixels[0], Schema((1, 2, 2))).scores()["cover_90"] == pytest.approx(0.9, abs=0.02)


def test_the_baseline_uses_the_inputs():
    x = torch.rand(3, 2000, 1)
    splits = map(Split, 10 * x + torch.randn_like(x), [None] * 3, x, strict=True)
    assert baseline_score(*splits, Schema((1,), given=Schema((1,)))) == pytest.approx(torch.pi**-0.5, rel=0.06)
