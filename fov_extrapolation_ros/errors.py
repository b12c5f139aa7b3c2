"""The errors that users are meant to see."""


class InputError(Exception):
    """Something that the user can mend. Its text is one line that names the cause and the mend."""


class DamagedMessageError(InputError):
    """One image cannot be used; the next may be fine."""


def out_of_memory_advice(error: BaseException) -> str:
    """Empty for any other error. It goes by name, so that PyTorch need not be imported."""
    if type(error).__name__ != "OutOfMemoryError":
        return ""
    return "the GPU is out of memory: free some, lower `max_height`, `max_keyframes` or --batch, or choose device `cpu`"
