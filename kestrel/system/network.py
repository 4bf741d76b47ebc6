"""The ports that Kestrel listens on, and the proxy that the environment names. Loopback has none.

No message quotes a proxy's address, as it may hold a password.
"""

import os
import socket
from urllib.parse import urlsplit

from kestrel.domain.errors import InputError

LOOPBACK = "127.0.0.1"

_VARIABLES = ("https_proxy", "http_proxy", "all_proxy")
THIS_MACHINE = ("127.0.0.1", "localhost", "::1")
_SCHEMES = ("http", "https", "socks5", "socks5h")


def settle_proxies() -> None:
    """Spell this process's variables so that every HTTP library in it reads them alike."""
    if names := _set_names():
        os.environ.update({name: _spelt(os.environ[name]) for name in names})
        direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or ""
        if direct.strip() != "*":
            hosts = dict.fromkeys(filter(None, (*direct.split(","), *THIS_MACHINE)))
            os.environ["no_proxy"] = ",".join(hosts)


def require_usable_proxies() -> None:
    """httpx refuses to start with one that it cannot use, whichever address it is for."""
    settle_proxies()
    for name in _set_names():
        usable_proxy(os.environ[name], name)


def proxy_for(url: str) -> str | None:
    from urllib.request import proxy_bypass

    settle_proxies()
    parts = urlsplit(url)
    for name in (f"{parts.scheme}_proxy", "all_proxy"):
        for spelling in (name, name.upper()):
            if os.environ.get(spelling) and not proxy_bypass(parts.hostname or ""):
                return usable_proxy(os.environ[spelling], spelling)
    return None


def usable_proxy(address: str, name: str) -> str:
    """The proxy's address in its standard spelling. Raises InputError, which calls it `name`."""
    try:
        parts = urlsplit(address := _spelt(address))
        if parts.scheme in _SCHEMES and parts.hostname and parts.port != 0:
            return address
    except ValueError:
        pass
    raise InputError(
        f"{name} is not a proxy that Kestrel can use: write it as http://HOST:PORT or "
        "socks5://HOST:PORT, or unset it"
    )


def _set_names() -> list[str]:
    return [name for name, value in os.environ.items() if name.lower() in _VARIABLES and value]


def _spelt(address: str) -> str:
    """GNOME writes socks:// for SOCKS 5."""
    scheme, _, rest = address.strip().rpartition("://")
    scheme = {"": "http", "socks": "socks5"}.get(scheme.lower(), scheme.lower())
    return f"{scheme}://{rest}"


def listen(host: str, port: int, settings: str = "feed.host or feed.port") -> socket.socket:
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(
            host, port, type=socket.SOCK_STREAM, proto=socket.IPPROTO_TCP
        )[0]
        bound = socket.create_server(address[:2], family=family, backlog=512)
    except (OSError, UnicodeError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise InputError(
            f"cannot listen on {host}:{port}: {cause}. Free it, or set another {settings}"
        ) from None
    # asyncio turns off Nagle's delay, 40 ms a reply, only on sockets that say they are TCP.
    return socket.socket(family, kind, protocol, bound.detach())


def listen_near(host: str, port: int) -> socket.socket:
    """Listen on `port`, or on a free one if that is taken."""
    try:
        return listen(host, port)
    except InputError:
        return listen(host, 0)
