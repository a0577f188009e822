"""The errors that the commands show without a traceback."""


class UserError(Exception):
    """Something the user can mend. The message names the file, line or key, and the cure."""


class TooLargeError(UserError):
    """A solver could not finish at this size. A comparison leaves it out there."""


class DamagedError(UserError):
    """One of our own files cannot be read."""


class DivergedError(UserError):
    """A model has blown up in training."""
