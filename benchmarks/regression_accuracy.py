"""The errors of regressions, copulas and posteriors, by simulation, with default settings.

python benchmarks/regression_accuracy.py [--runs 200]
"""

import numpy as np
from measure import command_line, sized, verdict
from sklearn.linear_model import LinearRegression

from imle.stats import MMDBayes, MMDCopula, MMDPosteriorBootstrap, MMDRegressor

TRUTH = np.array([0, 1.0, -2, 3])
parser = command_line(__doc__)
parser.add_argument("--runs", type=int, default=sized(200, 2))
runs, rng = parser.parse_args().runs, np.random.default_rng(5)

for spoilt in "nothing", "y", "x₁":
    tables, classical = [], []
    for _ in range(runs):
        x = rng.normal(size=(2000, 3))
        y = x @ TRUTH[1:] + rng.normal(size=2000)
        (y if spoilt == "y" else x[:, 0])[:200] += 10 * (spoilt != "nothing")
        tables.append(MMDRegressor().fit(x, y).estimates()[:4])
        classical.append(LinearRegression().fit(x, y).coef_)
    estimates, _, lower, upper = np.transpose(tables, (2, 0, 1))
    worst, covered = np.abs(estimates - TRUTH).max(1), np.mean((lower < TRUTH) & (upper > TRUTH))
    print(f"10% of {spoilt} moved: largest error {worst.mean():.3f} on average and {worst.max():.3f} at most,", end=" ")
    print(f"within 0.1 in {np.mean(worst < 0.1):.1%} of runs; coverage {covered:.1%}", flush=True)
    if spoilt == "nothing":
        efficiency = np.mean((classical - TRUTH[1:]) ** 2) / np.mean((estimates - TRUTH)[:, 1:] ** 2)
        print(f"Efficiency {efficiency:.1%} ({verdict(efficiency >= 0.85)})")

errors = []
for _ in range(runs):
    x = rng.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], 500)
    x[:20] = [-9, 9] + 0.01 * x[:20]
    errors.append(MMDCopula().fit(x).params_["rho"] - 0.5)
print(f"Copula: mean error {np.mean(np.abs(errors)):.3f}, bias {np.mean(errors):.3f}", end=" ")
print(f"({verdict(np.mean(np.abs(errors)) < 0.06)})", flush=True)

samples = rng.normal(2, 1, (runs // 2, 200)) + 10 * (np.arange(200) < 20)
for posterior in MMDBayes(fixed={"scale": 1}), MMDPosteriorBootstrap(draws=200, fixed={"scale": 1}):
    means, _, lower, upper = np.transpose([posterior.fit(x).estimates().loc["loc"] for x in samples])
    covered = np.mean((lower < 2) & (upper > 2))
    print(f"{type(posterior).__name__}: mean {means.mean():.3f} for 2, coverage {covered:.1%}", end=" ")
    print(f"({verdict(covered >= 0.9)})", flush=True)
