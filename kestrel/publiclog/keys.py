"""The Ed25519 key that signs the public log. It is made at first run, and never a second time.

Followers pin the public half, so a key that is lost or foreign stops the start with a message.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from kestrel.domain.errors import InputError
from kestrel.publiclog.chain import MAX_LINE, Signer, parse_line
from kestrel.system.files import write_whole

RESTORE_KEY = (
    "Restore the signing key from a backup, or start a new log in a new home with "
    "`kestrel init NEW --from THIS`"
)


def load_signer(private: Path, public: Path) -> Signer:
    """The log that the key must fit is the `.jsonl` file beside `public`."""
    log = public.with_suffix(".jsonl")
    first = _first_record(log)
    if not private.exists():
        if public.exists() or first:
            used = log if first else public
            raise InputError(f"{private} is missing, but {used} was made with it. {RESTORE_KEY}")
        made = Ed25519PrivateKey.generate().private_bytes_raw().hex()
        write_whole(private, f"{made}\n".encode(), 0o600)
    key = _read_private(private)
    own = key.public_key().public_bytes_raw().hex()
    published = public.read_bytes().decode(errors="replace").strip() if public.exists() else None
    if published != own:
        # The file may be written again only where nothing says that another key came before.
        if not (is_signed_by(own, first) if first else published is None):
            used = log if first else public
            raise InputError(f"{private} is not the key that {used} was made with. {RESTORE_KEY}")
        public.parent.mkdir(exist_ok=True)
        write_whole(public, f"{own}\n".encode(), 0o644)
    return lambda digest: key.sign(bytes.fromhex(digest)).hex()


def is_signed_by(public_key: str, record: Mapping[str, Any]) -> bool:
    try:
        key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(public_key))
        key.verify(bytes.fromhex(record["sig"]), bytes.fromhex(record["hash"]))
    except (InvalidSignature, KeyError, TypeError, ValueError):
        return False
    return True


def _first_record(log: Path) -> dict[str, Any] | None:
    if not log.is_file():
        return None
    with log.open("rb") as file:
        return parse_line(file.readline(MAX_LINE))


def _read_private(path: Path) -> Ed25519PrivateKey:
    try:
        return Ed25519PrivateKey.from_private_bytes(bytes.fromhex(path.read_text("ascii")))
    except ValueError:
        raise InputError(f"{path} is damaged: it is not 64 hex digits. {RESTORE_KEY}") from None
