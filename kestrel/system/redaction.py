"""Takes secrets out of text on its way to a log, an alert or the status file."""

import re
from collections.abc import Callable, Iterable, Iterator
from urllib.parse import quote, unquote

Redact = Callable[[str], str]

_HIDDEN = "[secret]"
# Hiding a stand-in such as the key "x" of a local model would shred every line.
_SHORTEST_SECRET = 4
_SHORTEST_TOKEN = 12
_USER_INFO = r"(?<=://)[^\s/@]+(?=@)"
_SIGNATURE = r"(?<=signature=)\w+"


def redactor(values: Iterable[str]) -> Redact:
    secrets = {part for secret in values for part in _parts(secret)}
    forms = {form for s in secrets for form in (s, quote(s, safe=""), unquote(s), repr(s)[1:-1])}
    known = sorted((form for form in forms if len(form) >= _SHORTEST_SECRET), key=len, reverse=True)
    pattern = re.compile("|".join((*map(re.escape, known), _USER_INFO, _SIGNATURE)))
    return lambda text: pattern.sub(_HIDDEN, text)


def _parts(secret: str) -> Iterator[str]:
    """A library may quote one address of a list, or only the token or password in it."""
    yield secret
    for url in re.findall(r"\S+://\S+", secret):
        yield url
        yield from re.findall(r"://[^:/]*:([^/]+)@", url)
        yield from (part for part in re.split("[/:@?&=,]", url) if len(part) >= _SHORTEST_TOKEN)
