import numpy as np
import pandas as pd
import pytest

from imle.data import episodes
from imle.errors import UserError


@pytest.fixture
def steps():
    """Interleaved episodes of several lengths, whose values say which step they are of."""
    rows = [(f"run {e}", 100 * e + t, 100 * e + t + 0.5) for t in range(9) for e in range(40) if t < 2 + e % 8]
    return pd.DataFrame(rows, columns=["episode", "state", "action"])


def decoded(data, split):
    return data.schema.given.decode(split.given())[..., 0].numpy(), data.schema.decode(split[:])[..., 0].numpy()


def test_windows_stay_in_their_episode_and_episodes_in_one_split(steps):
    data, seen = episodes(steps, "action", seen=3, predicted=4), []
    for split in data.train, data.validation, data.test:
        states, actions = decoded(data, split)
        episode, step = divmod(states[:, -1:].round(), 100)
        assert states == pytest.approx(100 * episode + (step + np.arange(-2, 1)).clip(0), abs=0.01)
        assert actions == pytest.approx(100 * episode + np.minimum(step + range(4), 1 + episode % 8) + 0.5, abs=0.01)
        assert len(split) >= 4
        seen += [*np.unique(episode)]
    assert sorted(seen) == [*range(40)]
    assert len(data.train) + len(data.validation) + len(data.test) == len(steps)


def test_a_file_in_another_dialect_gives_the_same(steps, tmp_path):
    text = steps.rename(columns=str.upper).to_csv(sep=";", decimal=",", index=False)
    (tmp_path / "t.csv").write_text(f"Demonstrations\n\n{text}", encoding="utf-16")
    assert episodes(tmp_path / "t.csv", "action").train[:].equal(episodes(steps, "action").train[:])


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        ({"episode": 1}, {}, "1 episodes"),
        ({"state": np.nan}, {}, "missing"),
        ({"note": "fine"}, {}, "note is a category"),
        ({}, {"angles": "state"}, "degrees"),
        ({}, {"exclude": "state"}, "no column for the state"),
        ({}, {"episode": "trial"}, "no columns named 'trial'"),
    ],
)
def test_a_mistake_is_named(steps, change, settings, message):
    with pytest.raises(UserError, match=message):
        episodes(steps.assign(**change), "action", **settings)


def test_a_row_of_totals_is_no_episode(steps):
    summed = pd.concat([steps, pd.DataFrame([["Total", *steps[["state", "action"]].sum()]], columns=steps.columns)])
    with pytest.raises(UserError, match="is the sum of other rows"):
        episodes(summed, "action")
    assert episodes(summed, "action", totals="drop").fingerprint() == episodes(steps, "action").fingerprint()
