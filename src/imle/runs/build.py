"""From a plain config to an object, with every setting checked against the signature that receives it."""

import inspect
import re
import sys
import typing
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from pydantic import TypeAdapter, ValidationError

from imle.errors import UserError, unknown_setting

_HOMES = {"model": "imle.models", "data": "imle.data", "condition": "imle.data"}


def build(config: Mapping[str, Any], section: str, *args: Any, **given: Any) -> Any:
    """Calls `config["_target_"]` with the other keys. Only for a config that the user wrote or vouched for."""
    return call(*_resolve(config, section), section, *args, **given)


def bind(config: Mapping[str, Any], section: str) -> partial[Any]:
    """`build`, put off until the remaining arguments exist."""
    target, settings = _resolve(config, section)
    return partial(target, **checked_settings(target, settings, section))


def is_ours(name: object, *packages: str) -> bool:
    """Whether it names a public class of these packages of ours, or one of our readers: what a run folder may name."""
    if not (isinstance(name, str) and re.fullmatch(r"imle(\.[A-Za-z]\w*)+", name)):
        return False
    try:
        found = resolve_name(name)
    except ImportError, AttributeError:
        return False
    is_reader = inspect.isfunction(found) and getattr(found.__annotations__.get("return"), "__name__", "") == "Splits"
    is_part = inspect.isclass(found) and not found.__module__.startswith("imle.data.")
    return (is_part or is_reader) and found.__module__.startswith(tuple(f"{name}." for name in packages))


def stored_target(name: object, section: str, trust: Iterable[Any]) -> Any:
    """What a run folder's config names, if it is ours or the user trusts it: by name, as itself or as an instance."""
    if is_ours(name, _HOMES.get(section, "")):
        return resolve(name, section)
    for own in trust:
        if own == name:
            return resolve(name, section)
        if not isinstance(own, str) and str(name).rpartition(".")[2] == getattr(own, "__name__", type(own).__name__):
            return own
    raise UserError(
        f"this run's {section} is {name!r}, which is not part of imle, and building it would run its code. "
        f"If it is yours, say so with trust={name!r}."
    )


def resolve(name: Any, setting: str) -> Callable[..., Any]:
    """The object of a dotted name. A module in the working folder is found too, as it would be by a script."""
    sys.path.append(str(Path.cwd()))
    try:
        return resolve_name(name)
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        raise UserError(f"{setting}={name} cannot be imported: {error}") from error
    finally:
        sys.path.remove(str(Path.cwd()))


def call(target: Callable[..., Any], settings: Mapping[str, Any], section: str, *args: Any, **given: Any) -> Any:
    """`target(*args, **settings, **given)`. A wrong setting is named as the user would type it."""
    if supplied := given.keys() & settings.keys():
        raise UserError(f"{section}.{min(supplied)} cannot be set: the run supplies it")
    checked = checked_settings(target, settings, section)
    try:
        return target(*args, **checked, **given)
    except UserError:
        raise
    except (ImportError, TypeError, ValueError) as error:
        raise UserError(f"{section or 'settings'}: {' '.join(str(error).split())}") from error


def _resolve(config: Mapping[str, Any], section: str) -> tuple[Callable[..., Any], dict[str, Any]]:
    settings = dict(config)
    if "function" in settings and isinstance(settings["function"], str):  # a simulator's
        settings["function"] = resolve(settings["function"], f"{section}.function")
    return resolve(settings.pop("_target_", None), f"{section}._target_"), settings


def checked_settings(target: Callable[..., Any], settings: Mapping[str, Any], section: str) -> dict[str, Any]:
    parameters = inspect.signature(target).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    prefix, hints = f"{section}." if section else "", _type_hints(target)
    for name in settings:
        if name not in parameters and not takes_any:
            raise UserError(unknown_setting(prefix + name, parameters))
    return {name: _check_type(value, hints.get(name, Any), prefix + name) for name, value in settings.items()}


def _type_hints(target: Any) -> dict[str, Any]:
    try:
        return typing.get_type_hints(target.__init__ if inspect.isclass(target) else target, include_extras=True)
    except NameError, TypeError:  # annotated with names that exist only for type checkers, or not a function
        return {}


def _check_type(value: Any, hint: Any, name: str) -> Any:
    try:
        adapter = TypeAdapter(tuple[hint], config={"arbitrary_types_allowed": True, "allow_inf_nan": False})
        (checked,) = adapter.validate_python((value,))
    except ValidationError as error:
        raise UserError(f"{name}={value}: {error.errors()[0]['msg'].lower()}") from error
    if isinstance(value, bool) and not isinstance(checked, bool):
        raise UserError(f"{name}={value}: input should be a number")
    return checked
