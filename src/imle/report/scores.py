"""Scores laid out for people, beside those of real data."""

from collections.abc import Mapping, Sequence

_COPYING_LIMIT, _MOST_NEAR_COPIES, _LEAST_COVER = 0.6, 0.05, 0.85
_READINGS = {
    "detector": "AUC of trees that tell samples from real rows: 0.5 is ideal",
    "column_error": "lower is better: the mean distance between a column's distributions",
    "worst_column": "the largest",
    "pair_error": "lower is better: the same for pairs of columns",
    "worst_pair": "the largest",
    **dict.fromkeys(["utility_auc", "utility_r2"], "higher is better: trees learn the target from the samples"),
    "parzen": "higher is better, but blur raises it",
    "match_distance": "lower is better, but blur lowers it",
    "modes_covered": "higher is better",
    "on_mode": "share of samples on a mode",
    "share_error": "total variation between the modes' shares and the data's",
    "precision": "share of samples that look real",
    "recall": "share of real data that is reached",
    "density": "1 is ideal",
    "coverage": "higher is better",
    **dict.fromkeys(["frechet", "kernel", "kid"], "lower is better"),
    **dict.fromkeys(["fid", "fd"], "lower is better: against the training set; papers take 50,000 samples"),
    "label_agreement": "share whose nearest real example has the label asked for",
    "crps": "lower is better: the error of the whole distribution, in the data's units",
    "energy_score": "lower is better: the error of the whole distribution",
    **dict.fromkeys(["baseline_crps", "baseline_energy_score"], "the same for the examples with the nearest inputs"),
    "cover_50": "share of real values in the middle 50% of their samples",
    "cover_90": "and in the middle 90%",
    "accuracy": "share of rows whose likeliest category is the real one",
    "nearest_own": "from an example to the nearest of 10 samples for its input",
    "mean_own": "and to all 10: variety raises it",
    "copying": f"0.5 is ideal, above {_COPYING_LIMIT} fails",
    "near_copies": f"share of samples that are close to a training image: above {_MOST_NEAR_COPIES} fails",
}
_FAILURES = {
    "copying": f"above {_COPYING_LIMIT}, samples lean on the training set",
    "near_copies": f"above {_MOST_NEAR_COPIES}, samples reproduce training images",
    "cover_90": "far under 0.9, so the samples vary too little, or miss",
}


def score_rows(scores: Mapping[str, float]) -> list[list[str]]:
    """A header, then for each score its name, the model's value, real data's, and how to read it."""
    split = "test" if any(key.startswith("test/") for key in scores) else "validation"
    rows = [[f"{split} score", "model", "real data", ""]]
    for key in scores:
        prefix, _, name = key.partition("/")
        if prefix == split and (reading := _READINGS.get(name.rpartition("/")[2])):
            if fails(scores, key):
                reading = f"FAILS: {_FAILURES[name]}"
            elif (chance := scores.get(f"{key}_by_chance", 0)) > _COPYING_LIMIT:
                reading = f"0.5 is ideal, and with so few held-out images up to {chance:.2f} is chance"
            if f"{key}_samples" in scores:
                reading += f", and this took {scores[f'{key}_samples']:,.0f}"
            if name.startswith("worst_"):
                group = f"{split}/{name.removeprefix('worst_')}s/"
                worst = max((other for other in scores if other.startswith(group)), key=scores.__getitem__)
                reading += f": {worst.removeprefix(group).removesuffix('/error')}"
            rows.append([name, _with_error(scores, key), _with_error(scores, f"real/{name}"), reading])
    rows[0][2] *= any(row[2] for row in rows[1:])
    return rows


def fails(scores: Mapping[str, float], key: str) -> bool:
    name = key.rpartition("/")[2]
    if name == "copying":
        return scores[key] > max(_COPYING_LIMIT, scores.get(f"{key}_by_chance", 0))
    if name == "near_copies":
        return scores[key] > _MOST_NEAR_COPIES
    return name == "cover_90" and scores[key] < _LEAST_COVER - 2 * scores[f"{key}_stderr"]


def as_text(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows)


def inert(text: str) -> str:
    """Keeps a spreadsheet from running a user's text as a formula."""
    is_number = text.removeprefix("-").replace(".", "", 1).isdigit()
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) and not is_number else text


def _with_error(scores: Mapping[str, float], key: str) -> str:
    if key not in scores:
        return ""
    error = scores.get(f"{key}_stderr")
    return as_number(scores[key]) + ("" if error is None else f" ± {error:.2g}")


def as_number(value: float) -> str:
    return f"{value:.0f}" if abs(value) >= 1000 else f"{value:.4g}" if abs(value) >= 10 else f"{value:.3g}"
