"""The console's token: 192 random bits in state/console.token, which only its owner can read."""

import secrets

from kestrel.config.home import Home
from kestrel.domain.errors import InputError
from kestrel.system.files import write_whole

_SHORTEST = 32


def ensure_token(home: Home, renew: bool = False) -> str:
    """Makes one where there is none."""
    home.prepare()
    if renew or not home.console_token.exists():
        token = f"{secrets.token_urlsafe(24)}\n".encode()
        write_whole(home.console_token, token, 0o600, shared=True, overwrite=renew)
    return read_token(home)


def read_token(home: Home) -> str:
    path, fix = home.console_token, "`kestrel console --new-token` makes another"
    try:
        token, mode = path.read_text("utf-8-sig", "replace").strip(), path.stat().st_mode
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}): {fix}") from None
    if mode & 0o077:
        raise InputError(f"{path} is open to other users: {fix}")
    if len(token) < _SHORTEST or not (token.isascii() and token.isprintable()):
        raise InputError(f"{path} must hold a line of {_SHORTEST} ASCII characters or more: {fix}")
    return token
