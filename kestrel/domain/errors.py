"""The failures that Kestrel expects. Each message names the cause and, where it can, the fix."""


class KestrelError(Exception):
    """Shown to the operator as a message, never as a traceback."""


class InputError(KestrelError):
    """A file, setting or argument that the operator has to fix."""


class ExchangeError(KestrelError):
    """The exchange gave no usable answer. It says nothing about positions or orders."""


class JournalError(KestrelError):
    """The journal or the public log cannot be read or written just now."""
