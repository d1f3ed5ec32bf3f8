"""A run of format 1, as format 2 would have written it. The files themselves are not changed."""

import re
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from imle.runs.folder import RunFolder

_ESTIMATORS = {"Copula": "MMDCopula", "Logistic": "MMDClassifier"}


def migrated_config(config: dict[str, Any]) -> dict[str, Any]:
    if config["model"].get("_target_") == "imle.models.simulator.Simulator":
        config["model"]["_target_"] = "imle.models.Simulator"
    if config["data"].get("_target_") in ("imle.data.table", "imle.data.folder"):
        config["data"]["format_1"] = True
    if config["data"].get("_target_") == "imle.data.table":
        marks = [spelt for mark in ("na", "n/a", "#n/a", "nan", "null") for spelt in (mark, mark.upper(), mark.title())]
        config["data"] |= {"totals": "keep", "match_case": False, "missing_marks": [*marks, "NaN"]}
    if isinstance(estimator := config.get("estimator"), dict) and estimator.get("_target_") == "imle.MMD":
        for name in "free_mass", "pairs", "covariate_bandwidth", "weigh_covariates", "fit_intercept":
            estimator.pop(name, None)
    return {"callbacks": {}, "init": None, "trust": None, "log_examples": None} | config


def migrated_checkpoint(stored: dict[str, Any], folder: "RunFolder") -> dict[str, Any]:
    """Its model works in the data's own units, which is a schema with centres of 0 and scales of 1."""
    from imle.data.schema import Column, Dialect, Schema

    config, condition = folder.read_config(), stored.get("condition")
    inputs = condition.pop("columns") if condition else {}
    columns = tuple(Column(name, "category" if levels else "number", levels) for name, levels in inputs.items())
    given = Schema(tuple(condition["shape"]), columns) if condition and not condition["shares"] else None
    names = stored.get("columns") or []
    has_header = not all(re.fullmatch(r"x\d+", name) for name in [*names, *inputs])
    dialect = Dialect(decimal=config["data"].get("decimal"), header=has_header) if names else None
    schema = Schema(tuple(stored["shape"]), tuple(map(Column, names)), given, dialect)
    stored |= {"schema": asdict(schema), "fingerprint": None}
    return stored | (_results(stored, schema, config, folder) if "params" in stored else {})


def _results(stored: dict[str, Any], schema: Any, config: dict[str, Any], folder: "RunFolder") -> dict[str, Any]:
    """From the summary and the scores, which have the intervals at the run's own level."""
    scores, params, inputs = (
        folder.read_scores() if folder.scores_file.exists() else {},
        stored["params"],
        schema.given or schema,
    )
    lines = folder.summary_file.read_text(encoding="utf-8").splitlines() if folder.summary_file.exists() else []
    heading = [(found[1], found[2]) for line in lines if (found := re.fullmatch(r"([A-Z][^:]{2,12}): *(.*)", line))]
    names = [key.partition("/")[2] for key in scores if key.startswith("std_error/")]
    columns = ["estimate", "std_error", "lower", "upper"]
    rows = [[*(scores[f"{column}/{name}"] for column in columns), config["intervals"]["level"]] for name in names]
    results = {
        "heading": heading,
        "uncertainty": ["Uncertainty", "", {"index": names, "columns": [*columns, "level"], "data": rows}],
        "converged_": bool(scores.get("converged")),
        "n_features_in_": inputs.size,
    } | ({"feature_names_in_": inputs.value_names} if inputs.columns else {})
    kind = _ESTIMATORS.get(
        config["model"]["_target_"].rpartition(".")[2], "MMDRegressor" if schema.given else "MMDEstimator"
    )
    kind = {"imle.MMD": f"imle.stats.{kind}", "imle.IMLE": "imle.stats.IMLEEstimator"}.get(
        target := config["estimator"]["_target_"], target
    )
    if schema.given:
        results |= {"coef_": params["coef"].tolist(), "intercept_": params["intercept"].item()}
    if kind.endswith("Classifier"):
        odds = re.search("the odds of (.*) to (.*)", dict(heading).get("Response", ""))
        classes = (
            [float(name) if re.fullmatch(r"-?\d+\.\d+", name) else name for name in odds.groups()[::-1]]
            if odds
            else [0, 1]
        )
        results |= {"classes_": classes, "coef_": [results["coef_"]], "intercept_": [results["intercept_"]]}
    return {"estimator": kind, "results": results}
