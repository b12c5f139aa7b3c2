"""The one error that users are meant to see."""


class InputError(Exception):
    """Something that the user can mend. Its text is one line that names the cause and the mend."""


class DamagedMessageError(InputError):
    """One image cannot be used; the next may be fine."""
