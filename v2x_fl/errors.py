"""The one error that the commands show without a traceback."""


class UserError(Exception):
    """Something the user can mend. The message names the file, line or key, and the cure."""
