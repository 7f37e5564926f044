"""The `numbact` command."""


class UsageError(Exception):
    """A mistake that the user can fix. It is shown as one line, without a traceback."""
