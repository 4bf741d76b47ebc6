"""The Ed25519 key that signs the public log. It is made at first run."""

from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from kestrel.journal.chain import Signer


def load_signer(private: Path, public: Path) -> Signer:
    if not private.exists():
        private.touch(mode=0o600)
        private.write_text(Ed25519PrivateKey.generate().private_bytes_raw().hex() + "\n")
    key = Ed25519PrivateKey.from_private_bytes(bytes.fromhex(private.read_text()))
    public.write_text(key.public_key().public_bytes_raw().hex() + "\n")
    return lambda digest: key.sign(bytes.fromhex(digest)).hex()
