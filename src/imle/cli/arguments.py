"""What is done to a command line before Hydra reads it: paths are quoted, and implied choices are made."""

import logging
import re
from contextlib import suppress
from pathlib import Path

from imle.errors import UserError

FEW_IMAGES = 1000
_PATHS = ("data.path", "data.root", "data.conditions", "distance.network", "evaluation.features")
_NAMES = ("data.target", "hydra.run.dir", "hydra.sweep.dir")


def for_hydra(arguments: list[str]) -> list[str]:
    typed = {name: value for name, _, value in (argument.partition("=") for argument in arguments)}
    quoted = list(map(_quoted, arguments))
    first = next((index for index, argument in enumerate(quoted) if "=" in argument), 0)
    return [*quoted[:first], *_implied(typed), *quoted[first:]]


def _quoted(argument: str) -> str:
    """Hydra's grammar would trip over brackets, accents and =, and take a comma for a sweep."""
    name, _, value = argument.partition("=")
    if re.fullmatch(r"[\w/.~-]*", value, re.ASCII) and not (name in _PATHS and re.fullmatch(r"[\d._]+", value)):
        return argument
    is_own_grammar = value.startswith(("'", '"', "[")) or "${" in value or "," in value
    with suppress(OSError):  # a name too long for a file
        if (name in _PATHS and Path(value).expanduser().exists()) or (name in _NAMES and not is_own_grammar):
            escaped = re.sub(r"(\\*)('|$)", lambda found: 2 * found[1] + "\\'" * bool(found[2]), value)
            return f"{name}='{escaped}'".replace("${", "\\${")
    return argument


def _implied(typed: dict[str, str]) -> list[str]:
    """The defaults that depend on a value, or on the data, which Hydra's own cannot."""
    if "experiment" in typed:
        return []
    if typed.get("data") == "table" and "data.target" in typed:
        if "model" not in typed:
            return ["model=mlp"] if typed.get("estimator") == "imle" else []
        return ["estimator=imle"] if typed["model"] == "mlp" and "estimator" not in typed else []
    if typed.get("data") != "folder" or "data.path" not in typed or typed.keys() & {"model", "estimator"}:
        return []
    if "data.conditions" in typed or typed.get("condition") == "low_resolution":
        return ["experiment=image_to_image"]
    from imle.data.images import count_images

    path = typed["data.path"]
    logging.disable(logging.WARNING)  # the job reads them again, and says then what there is to say
    try:
        for candidate in path, path.strip("'\""), path.partition(",")[0]:  # as typed, quoted, or the first of a sweep
            with suppress(UserError, OSError):
                count = count_images(Path(candidate).expanduser())
                if count >= FEW_IMAGES:
                    return ["experiment=many_images"]
                pool = [] if "estimator.pool_size" in typed or count < 100 else [f"estimator.pool_size={count}"]
                return ["experiment=few_shot", *pool]
    finally:
        logging.disable(logging.NOTSET)
    return []
