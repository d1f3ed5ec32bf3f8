"""Quoting a command line for Hydra, whose grammar would trip over spaces, accents, brackets and =."""

import re
from contextlib import suppress
from pathlib import Path

_PATHS = ("data.path", "data.root", "data.conditions", "distance.network", "evaluation.features", "init")
_NAMES = ("data.columns", "data.exclude", "data.target", "data.missing_marks", "data.kinds", "evaluation.target")
_TEXTS = ("data.formula", "data.separator", "data.decimal", "data.sheet", "hydra.run.dir", "hydra.sweep.dir", "trust")
_ITEM = r"""'[^']*'|"[^"]*"|[^,\s][^,]*"""


def for_hydra(arguments: list[str]) -> list[str]:
    is_sweep = bool({"-m", "--multirun"} & set(arguments))
    return [_quoted(argument, is_sweep) for argument in arguments]


def _quoted(argument: str, is_sweep: bool) -> str:
    key, _, value = argument.partition("=")
    name = key.lstrip("+")
    with suppress(OSError):  # a name too long for a file
        if (
            name in _PATHS
            and value
            and Path(value).expanduser().exists()
            and not re.fullmatch(r"[a-z][\w/.-]*", value, re.ASCII)
        ):
            return f"{key}={_literal(value)}"
    if (
        value in ("", "null")
        or value[0] in "'\"" * (len(value) > 1)
        or "${" in value
        or re.fullmatch(r"[a-z][\w/.-]*", value, re.ASCII | re.I)
    ):
        return argument
    if name in _NAMES:
        # In a sweep, commas outside brackets part its jobs.
        parts = re.findall(r"\[.*?\](?=,|$)|\{.*?\}|[^,]+", value) if is_sweep else [value]
        return f"{key}={','.join(map(_names, parts))}"
    return f"{key}={_literal(value)}" if name in _TEXTS else argument


def _names(value: str) -> str:
    """A name, [names], or {name:kind}, which becomes a list of pairs: Hydra's keys cannot be quoted."""
    if value[0] + value[-1] == "[]":
        return f"[{','.join(map(_item, re.findall(_ITEM, value[1:-1])))}]"
    if value[0] + value[-1] == "{}":
        pairs = (pair.rpartition(":") for pair in value[1:-1].split(",") if pair)
        return f"[{','.join(f'[{_item(name)},{_item(kind)}]' for name, _, kind in pairs)}]"
    return _item(value)


def _item(text: str) -> str:
    text = text.strip()
    return text if re.fullmatch(r"""'.*'|".*\"""", text) else _literal(text)


def _literal(text: str) -> str:
    escaped = re.sub(r"(\\*)('|$)", lambda found: 2 * found[1] + "\\'" * bool(found[2]), text)
    return f"'{escaped}'".replace("${", "\\${")
