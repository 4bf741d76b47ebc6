"""The console's templates, styles and scripts. Most of its look is the public feed's."""

import re
from base64 import b64encode
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

from jinja2 import Environment
from markupsafe import Markup, escape

from kestrel.domain.text import amount, counted, one_line
from kestrel.domain.times import iso, span_text
from kestrel.scorecard.report.page import STYLE
from kestrel.system.templates import load_templates
from kestrel.web.feed.site import ASSETS
from kestrel.web.feed.wording import MODES, OUTCOMES

_HERE = Path(__file__).parent


@cache
def assets() -> dict[str, tuple[str, str]]:
    """The content and the media type of each."""
    base, feed, script, logo = (
        ASSETS[name][0].read_text("utf-8")
        for name in ("base.css", "feed.css", "feed.js", "kestrel.svg")
    )
    style, live = ((_HERE / "static" / n).read_text("utf-8") for n in ("console.css", "console.js"))
    report = f".report {{ {STYLE.read_text('utf-8')} }}"
    return {
        "console.css": ("\n".join((base, feed, report, style)), "text/css"),
        "console.js": (f"{script}\n{live}", "text/javascript"),
        "kestrel.svg": (logo, "image/svg+xml"),
    }


@cache
def policy() -> str:
    """The sign-in has its style and script inside it, as no file is served without a session."""
    style, script = (
        b64encode(sha256(assets()[name][0].encode()).digest()).decode()
        for name in ("console.css", "console.js")
    )
    return (
        f"default-src 'none'; style-src 'self' 'sha256-{style}'; style-src-attr 'unsafe-inline'; "
        f"script-src 'self' 'sha256-{script}'; img-src 'self' data:; connect-src 'self'; "
        "base-uri 'self'; form-action 'self'; frame-ancestors 'none'"
    )


def render(template: str, **values: Any) -> str:
    return templates().get_template(template).render(**values)


@cache
def templates() -> Environment:
    filters = {
        "amount": amount,
        "coded": _coded,
        "counted": counted,
        "span": span_text,
        "when": _when,
        "spaced": lambda name: str(name).replace("_", " "),
        "signed": lambda number: f"{float(number):+z,.2f}".replace("-", "−"),
        "tone": lambda number: "go" if float(number) > 0 else "no" if float(number) < 0 else "",
    }
    names = {"assets": assets(), "modes": MODES, "outcomes": OUTCOMES}
    return load_templates(_HERE / "templates", _printable, names, filters)


def _printable(value: Any) -> Any:
    """Outside text cannot turn the page's direction or hide a part of itself."""
    if isinstance(value, str) and not (isinstance(value, Markup) or value.isprintable()):
        return "\n".join(map(one_line, value.split("\n")))
    return value


def _coded(text: str) -> Markup:
    """Kestrel's sentence, with what stands in backticks set as code."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(_printable(text)))))


def _when(time: int | str) -> str:
    return (time if isinstance(time, str) else iso(time))[:16].replace("T", " ")
