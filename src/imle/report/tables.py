"""Scores laid out for people: one run beside real data, or the jobs of a sweep beside each other."""

import csv
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from imle.files import replacing
from imle.runs.folder import RunFolder

COPYING_LIMIT = 0.6
_READINGS = {
    "parzen": "higher is better, but blur raises it",
    "match_distance": "lower is better, but blur lowers it",
    "modes_covered": "higher is better",
    "on_mode": "share of samples on a mode",
    "precision": "share of samples that look real",
    "recall": "share of real data that is reached",
    "density": "1 is ideal",
    "coverage": "higher is better",
    **dict.fromkeys(["frechet", "fid", "kernel", "kid"], "lower is better"),
    "label_agreement": "share whose nearest real example has the label asked for",
    "nearest_own": "from an example to the nearest of 10 samples for its input",
    "mean_own": "and to all 10: variety raises it",
    "copying": f"0.5 is ideal, above {COPYING_LIMIT} fails",
}
_IN_SWEEP_TABLE = ("parzen", "modes_covered", "precision", "recall", "frechet", "fid", "copying")


def score_rows(scores: Mapping[str, float]) -> list[list[str]]:
    """A header, then for each score its name, the model's value, real data's, and how to read it."""
    split = "test" if any(key.startswith("test/") for key in scores) else "validation"
    rows = [[f"{split} score", "model", "real data", ""]]
    for key in scores:
        prefix, _, name = key.partition("/")
        if prefix == split and (reading := _READINGS.get(name.rpartition("/")[2])):
            if name == "copying" and scores[key] > COPYING_LIMIT:
                reading = f"FAILS: above {COPYING_LIMIT}, samples lean on the training set"
            rows.append([name, _with_error(scores, key), _with_error(scores, f"real/{name}"), reading])
    return rows


def as_text(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def compare_jobs(sweep: Path) -> str:
    """Writes every score of every job to `summary.csv`, and returns a table of the main ones."""
    folders = sorted((path for path in sweep.iterdir() if path.is_dir()), key=lambda path: (len(path.name), path.name))
    runs = [RunFolder(path) for path in folders if not path.name.startswith(".")]
    settings = [dict(_overrides(run)) for run in runs]
    scores = [run.read_scores() if run.scores_file.exists() else {} for run in runs]
    varied = [key for key in _keys(settings) if len({job.get(key) for job in settings if job}) > 1]
    jobs = [
        [run.path.name, "done" if done else "failed", *(job.get(key, "") for key in varied)]
        for run, job, done in zip(runs, settings, scores, strict=True)
    ]
    header = ["job", "status", *varied]

    with replacing(sweep / "summary.csv") as partial, partial.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(map(inert, header + _keys(scores)))
        for job, done in zip(jobs, scores, strict=True):
            writer.writerow([*map(inert, job), *(done.get(key, "") for key in _keys(scores))])

    shown = [
        key
        for key in _keys(scores)
        if key in ("val/match_distance", "converged")
        or key.startswith("estimate/")
        or (not key.startswith("real/") and key.endswith(_IN_SWEEP_TABLE))
    ]
    rows = [
        job + [_number(done[key]) if key in done else "" for key in shown]
        for job, done in zip(jobs, scores, strict=True)
    ]
    return as_text([header + [key.removeprefix("test/") for key in shown], *rows])


def _overrides(run: RunFolder) -> Iterator[tuple[str, str]]:
    for override in run.read_config().get("overrides", []) if run.config_file.exists() else []:
        key, _, value = override.partition("=")
        yield key.lstrip("+"), value


def _keys(mappings: Sequence[Mapping[str, Any]]) -> list[str]:
    return list(dict.fromkeys(key for mapping in mappings for key in mapping))


def inert(text: str) -> str:
    """Keeps a spreadsheet from running a user's text as a formula."""
    is_number = text.removeprefix("-").replace(".", "", 1).isdigit()
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) and not is_number else text


def _with_error(scores: Mapping[str, float], key: str) -> str:
    if key not in scores:
        return ""
    error = scores.get(f"{key}_stderr")
    return _number(scores[key]) + ("" if error is None else f" ± {error:.2g}")


def _number(value: float) -> str:
    return f"{value:.0f}" if abs(value) >= 1000 else f"{value:.4g}" if abs(value) >= 10 else f"{value:.3g}"
