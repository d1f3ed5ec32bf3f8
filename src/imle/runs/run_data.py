"""The data that a config describes, and whether they are still those that a run trained on."""

import inspect
from collections.abc import Mapping
from typing import Any

from imle.data.splits import Splits
from imle.errors import UserError
from imle.runs.build import build, resolve
from imle.runs.header import stored_schema


def read_data(settings: Mapping[str, Any], stored: dict[str, Any] | None = None) -> Splits:
    """A table is read by the schema of a `stored` checkpoint, if there is one."""
    reader = resolve(settings.get("_target_"), "data._target_")
    like = {"like": stored_schema(stored)} if stored and "like" in inspect.signature(reader).parameters else {}
    splits = build(settings, "data", **like)
    if not isinstance(splits, Splits):
        raise UserError(f"data._target_ must return imle.data.Splits, not {type(splits).__name__}")
    return splits


def with_condition(splits: Splits, settings: Mapping[str, Any] | None) -> Splits:
    return build(settings, "condition", splits) if settings else splits


def check_same(splits: Splits, fingerprint: str, last: dict[str, Any]) -> None:
    """Against the last checkpoint. Format 1 has no fingerprint, but only the number of training examples."""
    count = last.get("training", {}).get("examples", len(splits.train))
    if count != len(splits.train) or last.get("fingerprint") not in (None, fingerprint):
        change = (
            f"had {count:,} training examples, and now have {len(splits.train):,}"
            if count != len(splits.train)
            else "have other values"
        )
        raise UserError(
            f"these are not the data that the run trained on: they {change}. data.path or data.root says where those "
            "are, init=RUN fine-tunes on others, and check_data=false takes these"
        )
