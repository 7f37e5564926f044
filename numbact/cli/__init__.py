"""The `numbact` command."""


class UsageError(Exception):
    """Something that the user can mend, said in one line."""
