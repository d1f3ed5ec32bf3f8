"""The one exception that the commands print as a message instead of a traceback."""


class UserError(ValueError):
    """A setting, file or array that cannot be used. The message says what to change."""
