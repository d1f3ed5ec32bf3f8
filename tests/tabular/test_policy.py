import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch

import imle
from imle.cli import export
from imle.errors import UserError


@pytest.fixture(scope="module")
def policy():
    """Each demonstration leaves one place to the left or to the right, while a wheel turns."""
    rng, steps = np.random.default_rng(0), np.arange(4)
    parts = []
    for episode in range(200):
        side, wheel = (-1) ** episode, rng.uniform(0, 2 * np.pi, 4)
        parts.append(pd.DataFrame({"episode": episode, "x": side * steps, "wheel": wheel, "to": side * (steps + 1)}))
    return imle.Policy(predicted=3, angles=["wheel"], width=32, depth=1, max_epochs=70).fit(pd.concat(parts), "to")


def test_plans_take_either_way_and_none_between(policy):
    plans = np.stack([policy.plan([0, 1.0], seed=seed)[:, 0] for seed in range(200)])
    shares = [(np.abs(plans - side * np.arange(1, 4)).max(1) < 1).mean() for side in (1, -1)]
    assert min(shares) > 0.3
    assert sum(shares) > 0.8
    assert policy.plan([[-1, 0], [-2, 0]], seed=0)[0, 0] == pytest.approx(-3, abs=0.5)


@pytest.mark.parametrize("side", [1, -1])
def test_it_chooses_the_plan_that_continues_the_last(policy, side):
    ends = [policy.plan([0, 1.0], [[side], [2 * side]], draws=16, seed=seed)[-1, 0] for seed in range(20)]
    assert ends == pytest.approx([3 * side] * 20, abs=0.5)


def test_only_the_last_states_count_by_their_names_and_an_angle_by_its_direction(policy):
    frame = pd.DataFrame({"wheel": [9, 1 - 2 * np.pi, 2 + 4 * np.pi], "X": [7, 1, 2]})
    assert policy.plan(frame, seed=0) == pytest.approx(policy.plan([[1, 1], [2, 2]], seed=0), abs=1e-4)


def test_a_saved_or_exported_one_plans_alike(policy, command, tmp_path):
    policy.save(tmp_path / "run")
    states, latents, loaded = torch.rand(3, 2, 2), torch.randn(3, 8), imle.load(tmp_path / "run")
    assert np.array_equal(loaded.plan(states[0], seed=0), policy.plan(states[0], seed=0))
    command(export.main, f"run={tmp_path}/run", f"out={tmp_path}/p.onnx")
    inputs = {"latents": latents.numpy(), "conditions": states.numpy()}
    (plans,) = onnxruntime.InferenceSession(tmp_path / "p.onnx").run(None, inputs)
    assert plans == pytest.approx(loaded.decode(latents, states).numpy(), abs=1e-4)


@pytest.mark.parametrize(("states", "message"), [([1, 2, 3], r"shape \(steps, 2\)"), ([1, np.nan], "NaN")])
def test_a_mistake_is_named(policy, states, message):
    with pytest.raises(UserError, match=message):
        policy.plan(states)
