"""A policy from Push-T's demonstrations, in the simulator: its score, and the time of a plan.

python benchmarks/pusht.py pusht.csv [--episodes 200] [--first-seed 100000] [--run RUN]

It needs `pip install gym-pusht 'pymunk<7'`. With --toy a stand-in takes the simulator's place.
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime
from measure import CPU, TOY, command_line, describe, sized, verdict

import imle
from imle.runs.export import export_model


class StandIn:
    def reset(self, seed):
        return np.full(5, seed % 5.0), {}

    def step(self, action):
        return np.r_[action, 1, 1, 1], 0.0, True, False, {}


def simulator():
    import gym_pusht  # noqa: F401  # it registers itself
    import gymnasium

    return gymnasium.make("gym_pusht/PushT-v0", obs_type="state", max_episode_steps=300, disable_env_checker=True)


def best_reward(policy, world, seed, take, is_continuing):
    states, rest, best = [world.reset(seed=seed)[0]], None, 0.0
    while True:
        plan = policy.plan(states[-2:], rest if is_continuing else None, seed=1000 * seed + len(states))
        rest = plan[take:]
        for action in plan[:take]:
            state, reward, is_solved, is_late, _ = world.step(action)
            states.append(state)
            best = max(best, reward)
            if is_solved or is_late:
                return best


def milliseconds(work):
    times = []
    for _ in range(sized(2000, 3)):
        started = time.perf_counter()
        work()
        times.append(1e3 * (time.perf_counter() - started))
    return f"{np.median(times):.2f} ms ({verdict(np.median(times) < 1)}), 99% within {np.quantile(times, 0.99):.2f}"


parser = command_line(__doc__)
parser.add_argument("demonstrations")
parser.add_argument("--episodes", type=int, default=sized(200, 2))
parser.add_argument("--first-seed", type=int, default=100_000, help="tune on others than the default")
parser.add_argument("--random-state", type=int, default=0)
parser.add_argument("--run", help="a run to score in place of a new policy")
arguments = parser.parse_args()
print(describe(CPU))
if arguments.run:
    policy = imle.load(arguments.run)
else:
    started = time.perf_counter()
    fitted = imle.Policy(angles=["block_angle"], random_state=arguments.random_state, **sized({}, {"max_epochs": 1}))
    policy = fitted.fit(arguments.demonstrations, ["action_x", "action_y"]).sampler_
    print(f"Training: {(seconds := time.perf_counter() - started):.0f} s ({verdict(seconds <= 300)})")

world = StandIn() if TOY else simulator()
seeds = range(arguments.first_seed, arguments.first_seed + arguments.episodes)
for take, is_continuing in (4, False), (8, False), (8, True):
    rewards = [best_reward(policy, world, seed, take, is_continuing) for seed in seeds]
    score, error = np.mean(rewards), np.std(rewards, ddof=1) / len(rewards) ** 0.5
    way = f"Taking {take} actions" + " of the plan that best continues the last" * is_continuing
    print(f"{way}: {score:.3f} ± {error:.3f} ({verdict(score >= 0.92)}); {np.mean(np.equal(rewards, 1)):.0%} solved")

states = np.stack([world.reset(seed=0)[0]] * 2)
rest = policy.plan(states)[8:]
print("A plan from Python:", milliseconds(lambda: policy.plan(states)))
print("The best of 8 that continue one:", milliseconds(lambda: policy.plan(states, rest)))
with tempfile.TemporaryDirectory() as scratch:
    export_model(policy, path := Path(scratch, "policy.onnx"))
    exported = onnxruntime.InferenceSession(path)
given = {"latents": np.ones((1, policy.latent_dim), np.float32), "conditions": states[None].astype(np.float32)}
print("A plan from ONNX Runtime:", milliseconds(lambda: exported.run(None, given)))
