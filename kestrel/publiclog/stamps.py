"""RFC 3161 time stamps of the log's head: an authority's word that it existed by some time.

They are kept beside the log, one a line. A stamp covers its head and every record before it.
"""

import base64
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cryptography import x509
from pydantic import Base64Bytes, BaseModel, ConfigDict, Field, ValidationError
from rfc3161_client import VerificationError, VerifierBuilder, decode_timestamp_response

from kestrel.domain.errors import InputError, KestrelError
from kestrel.domain.text import one_line, shortened
from kestrel.domain.times import HOUR

LATE = HOUR
"""A record that waited longer for its stamp is pointed out."""

_CERTIFICATES = 0xA0
# TimeStampResp: the token, its content, SignedData, and there the certificates.
_PATH_TO_CERTIFICATES = (0, 1, 1, 0, 3)


class StampError(KestrelError):
    """A reply that does not prove what it is offered for."""


class Stamp(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    seq: int = Field(ge=1, lt=1 << 63, strict=True)
    hash: str = Field(pattern="^[0-9a-f]{64}$")
    reply: Base64Bytes


@dataclass(frozen=True, slots=True)
class Attested:
    time: int
    authority: str


def stamps_file(log: Path) -> Path:
    return log.with_suffix(".stamps")


def roots_file(log: Path) -> Path:
    """Every root that the daemon has trusted, for a feed that can read little else."""
    return log.with_suffix(".roots")


def stamped_message(seq: int, digest: str) -> bytes:
    return f"{seq}:{digest}".encode()


def stamp_line(seq: int, digest: str, reply: bytes) -> bytes:
    fields = {"seq": seq, "hash": digest, "reply": base64.b64encode(reply).decode()}
    return f"{json.dumps(fields, separators=(',', ':'))}\n".encode()


def parse_stamp(line: str | bytes) -> Stamp | None:
    """None where the line is not shaped like a stamp. Nothing is verified."""
    try:
        return Stamp.model_validate_json(line)
    except ValidationError:
        return None


def read_roots(path: Path) -> list[x509.Certificate]:
    try:
        content = path.expanduser().read_bytes()
        if content.startswith(b"\x30\x82"):
            return [x509.load_der_x509_certificate(content)]
        return x509.load_pem_x509_certificates(content)
    except OSError as error:
        raise InputError(f"cannot read the root certificate {path}: {error.strerror}") from None
    except ValueError:
        raise InputError(
            f"{path} is not a certificate: save the authority's root as it publishes it, PEM or DER"
        ) from None


def check_stamp(
    reply: bytes, message: bytes, roots: Sequence[x509.Certificate], nonce: int | None = None
) -> Attested:
    """Certificates are judged as of the stamp's own time. Raises StampError."""
    try:
        response = decode_timestamp_response(_in_der_order(reply))
        if response.status:
            raise ValueError(" ".join(["the authority refused.", *response.status_string]))
        VerifierBuilder(roots=list(roots), nonce=nonce).build().verify_message(response, message)
        (signer,) = response.signed_data.signer_infos
        names = signer.issuer.get_attributes_for_oid(x509.NameOID.COMMON_NAME)
        authority = str(names[0].value) if names else signer.issuer.rfc4514_string()
        return Attested(round(response.tst_info.gen_time.timestamp() * 1000), authority)
    except (ValueError, VerificationError) as error:
        raise StampError(shortened(one_line(str(error)), 200)) from None


def _in_der_order(reply: bytes) -> bytes:
    """Some authorities list their certificates unsorted, which the parser refuses.

    No signature covers their order, and sorting changes no length.
    """
    tag, start, end = 0, 0, len(reply)
    try:
        for place in _PATH_TO_CERTIFICATES:
            tag, _, start, end = _elements(reply, start, end)[place]
        certificates = [reply[head:stop] for _, head, _, stop in _elements(reply, start, end)]
    except IndexError:
        return reply
    if tag != _CERTIFICATES:
        return reply
    return reply[:start] + b"".join(sorted(certificates)) + reply[end:]


def _elements(der: bytes, at: int, end: int) -> list[tuple[int, int, int, int]]:
    """Each element's tag, and where it begins, its content begins, and it ends."""
    found = []
    while at < end:
        length, content = der[at + 1], at + 2
        if length & 0x80:
            content += length & 0x7F
            length = int.from_bytes(der[at + 2 : content])
        found.append((der[at], at, content, content + length))
        at = content + length
    return found
