"""The one exception that the commands print as a message instead of a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(ValueError):
    """A setting, file or array that cannot be used. The message says what to change."""


def unknown_setting(name: str, known: Iterable[str]) -> str:
    section, dot, key = name.rpartition(".")
    close = get_close_matches(key, list(known), n=1)
    return f"there is no setting {name}." + (f" Did you mean {section}{dot}{close[0]}?" if close else "")
