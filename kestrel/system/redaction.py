"""Takes secrets out of text on its way to a log, an alert, an error or a stored file."""

import re
from collections.abc import Callable, Iterable, Iterator
from urllib.parse import quote, unquote

Redact = Callable[[str], str]

# Hiding a stand-in such as the key "x" of a local model would shred every line.
_SHORTEST_SECRET = 4
_SHORTEST_TOKEN = 12
_USER_INFO = r"(?<=://)[^\s/@]+(?=@)"
_SIGNATURE = r"(?<=signature=)\w+"


def hide(text: str, secrets: Iterable[str], mark: str, whole_words: bool = False) -> str:
    """These exact strings and no more, for text that must otherwise stay as it came."""
    known = _any_of(secrets)
    return re.sub(rf"(?<!\w)(?:{known})(?!\w)" if whole_words else known, mark, text)


def redactor(values: Iterable[str], mark: str = "[secret]") -> Redact:
    """Hides each value however it is quoted, and any address's password and signature."""
    secrets = {part for secret in values for part in _parts(secret)}
    forms = {form for s in secrets for form in (s, quote(s, safe=""), unquote(s), repr(s)[1:-1])}
    known = _any_of(form for form in forms if len(form) >= _SHORTEST_SECRET)
    pattern = re.compile(f"{known}|{_USER_INFO}|{_SIGNATURE}")
    return lambda text: pattern.sub(mark, text)


def _any_of(secrets: Iterable[str]) -> str:
    longest_first = sorted(filter(None, secrets), key=len, reverse=True)
    return "|".join(map(re.escape, longest_first)) or "(?!)"


def _parts(secret: str) -> Iterator[str]:
    """The secret and its parts, as a library may quote only one address, token or password."""
    yield secret
    for url in re.findall(r"\S+://\S+", secret):
        yield url
        yield from re.findall(r"://[^:/]*:([^/]+)@", url)
        yield from (part for part in re.split("[/:@?&=,]", url) if len(part) >= _SHORTEST_TOKEN)
