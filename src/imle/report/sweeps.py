"""The jobs of a sweep beside each other, and beside real data."""

import csv
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from imle.files import replacing
from imle.report.scores import as_number, as_text, fails, inert
from imle.runs.folder import RunFolder

HEADER = ["job", "status"]
_SHOWN = dict.fromkeys(["parzen", "modes_covered", "precision", "recall", "utility_auc", "utility_r2"], "higher")
_SHOWN |= dict.fromkeys(["discrepancy", "detector", "column_error", "pair_error", "frechet", "fid", "fd"], "lower")
_SHOWN |= {"crps": "lower", "energy_score": "lower", "copying": "near 0.5", "cover_90": "near 0.9"}


def compare_jobs(sweep: Path) -> str:
    """Writes every score of every job to `summary.csv`, and returns a table of the main ones."""
    runs = [
        RunFolder(path)
        for path in sweep.iterdir()
        if path.is_dir() and ("=" in path.name or (path / "config.yaml").exists())
    ]
    runs.sort(
        key=lambda run: [part.zfill(20 * part.isdecimal()) for part in run.path.name.replace("=", ",").split(",")]
    )
    settings = [_overrides(run) for run in runs]
    scores = [run.read_scores() if run.scores_file.exists() else {} for run in runs]
    varied = [key for key in _keys(settings) if len({job.get(key) for job in settings if job}) > 1]
    jobs = [
        [run.path.name, "done" if done else "stopped" if run.is_unfinished() else "failed"]
        for run, done in zip(runs, scores, strict=True)
    ]
    with replacing(sweep / "summary.csv") as partial, partial.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(map(inert, HEADER + varied + _keys(scores)))
        for job, typed, done in zip(jobs, settings, scores, strict=True):
            writer.writerow(
                [
                    *map(inert, job + [typed.get(key, "") for key in varied]),
                    *(done.get(key, "") for key in _keys(scores)),
                ]
            )

    columns = [
        _column(key, scores)
        for key in _keys(scores)
        if _better(key) or key == "converged" or key.startswith("estimate/")
    ]
    first = zip(HEADER, ["", "better is"], *jobs, ["real data", ""], strict=True)
    rows = [row for row in zip(*first, *columns, strict=True) if any(row[2:]) or row[1] not in ("", "better is")]
    return as_text(rows) + "\n\n* marks the best job. Blur improves parzen." * any(map(_better, _keys(scores)))


def _better(key: str) -> str:
    name = key.rpartition("/")[2]
    if key.startswith(("real/", "estimate/", "std_error/", "lower/", "upper/")):
        return ""
    return _SHOWN.get(name, "")


def _column(key: str, scores: list[dict[str, float]]) -> list[str]:
    """Its name, which way is better, each job's score, and real data's: their range, if jobs have different ones."""
    better, values = _better(key), [done[key] for done in scores if key in done and done[key] == done[key]]
    ideal = float(better[5:]) if better.startswith("near") else None
    sign = 1 if better == "lower" else -1
    best = min(values, key=lambda value: sign * value if ideal is None else abs(value - ideal), default=None)
    marks = {best: "*"} if better and len(set(values)) > 1 else {}
    marks |= {done[key]: " FAILS" for done in scores if key in done and fails(done, key)}
    twin = "real/" + key.partition("/")[2] if key.startswith(("test/", "validation/")) else ""
    real = sorted(done[twin] for done in scores if twin in done)
    cells = [as_number(done[key]) + marks.get(done[key], "") if key in done else "" for done in scores]
    return [key.removeprefix("test/"), better, *cells, " to ".join(dict.fromkeys(map(as_number, real[:1] + real[-1:])))]


def _overrides(run: RunFolder) -> dict[str, str]:
    overrides = run.read_config().get("overrides", []) if run.config_file.exists() else []
    return dict(override.lstrip("+").partition("=")[::2] for override in overrides)


def _keys(mappings: Iterable[Mapping[str, Any]]) -> list[str]:
    return list(dict.fromkeys(key for mapping in mappings for key in mapping))
