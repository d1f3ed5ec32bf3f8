"""The error of `MMDEstimator` and the coverage of its 95% intervals, by simulation, with default settings.

python benchmarks/mmd_accuracy.py [--runs 1000]
"""

import numpy as np
from measure import command_line, sized, verdict
from scipy.signal import lfilter

from imle.stats import MMDEstimator

NPL_MMD = np.array([0.037, 0.218, 0.281, 0.358])  # RMSE of a, b, g and log k in the runs that its authors stored


def fits(draw, runs, **settings):
    """(runs, parameters, [estimate, std_error, lower, upper])"""
    rng = np.random.default_rng(1)
    return np.array([MMDEstimator(**settings).fit(draw(rng)).estimates() for _ in range(runs)])


def coverage(table, truth):
    return ((table[..., 2] <= truth) & (truth <= table[..., 3])).mean(0)


def contaminated(share):
    return lambda rng: rng.normal(2, 1, 200) + 10 * (np.arange(200) < 200 * share)


def autoregressive(rng):
    return 2 + lfilter([0.75**0.5], [1, -0.5], rng.normal(size=1100))[100:]


def g_and_k(rng):
    z = rng.normal(size=2048)
    return 3 + (1 + 0.8 * np.tanh(z / 2)) * (1 + z**2) ** 0.5 * z + np.repeat([50, -50, 0], [102, 103, 1843])


parser = command_line(__doc__)
parser.add_argument("--runs", type=int, default=sized(1000, 10))
runs = parser.parse_args().runs

for share in 0, 0.1, 0.2:
    table = fits(contaminated(share), runs)
    error, covered = np.sqrt(np.mean((table[:, 0, 0] - 2) ** 2)), coverage(table, [2, 1])
    is_met = error <= 0.09 and all(0.93 <= value <= 0.97 for value in covered[: 1 if share else 2])
    print(f"N(2, 1), {share:.0%} at +10: location RMSE {error:.4f}, coverage {covered[0]:.1%};", end=" ")
    print(f"scale {table[:, 1, 0].mean():.3f}, coverage {covered[1]:.1%} ({verdict(is_met)})", flush=True)

covered = coverage(fits(autoregressive, runs // 2, dependent=True), [2, 1])
print(f"AR(1), φ = 0.5: coverage {covered[0]:.1%} and {covered[1]:.1%} ({verdict(covered.min() >= 0.9)})", flush=True)

estimates = fits(g_and_k, runs // 10, model="g_and_k")[..., 0]
estimates[:, 3] = np.log(estimates[:, 3])
errors = np.sqrt(np.mean((estimates - [3, 1, 1, -np.log(2)]) ** 2, 0))
is_met = all(errors <= NPL_MMD)
print(f"g-and-k, 10% at ±50: RMSE of a, b, g, log k {errors.round(3)} against {NPL_MMD} ({verdict(is_met)})")
