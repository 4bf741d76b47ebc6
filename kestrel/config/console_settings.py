"""The `console` block of config/kestrel.yaml."""

import re

from pydantic import Field, field_validator

from kestrel.domain.fields import Section


class ConsoleSettings(Section):
    port: int = Field(default=8750, ge=0, le=65535)
    """Where `kestrel console` listens, on 127.0.0.1. 0 takes a free one."""
    hosts: tuple[str, ...] = ()
    """Names under which a proxy of yours serves it over HTTPS, such as bot.example.ts.net."""

    @field_validator("hosts")
    @classmethod
    def _are_bare(cls, hosts: tuple[str, ...]) -> tuple[str, ...]:
        if not all(re.fullmatch(r"[A-Za-z0-9.-]{1,253}(:[0-9]{1,5})?", host) for host in hosts):
            raise ValueError("write only names, as in bot.example.org or bot.example.org:8443")
        return tuple(host.lower().removesuffix(":443") for host in hosts)
