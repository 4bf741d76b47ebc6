"""What each kind of source answers, as rows. Runs in the fetching process, never in the daemon."""

import calendar
import html
import io
import json
import re
from collections.abc import Iterator
from typing import Any

Row = tuple[int | None, Any]
"""When it says that it is from, if it says, and a title or a number."""

MOST_ITEMS = 200
_LONGEST_TITLE = 1200
_MOST_DAYS = 5000


class UnreadableError(Exception):
    """Says what is wrong with a reply, and quotes none of it."""


def rows_of(kind: str, body: bytes, content_type: str, path: str) -> list[Row]:
    try:
        if kind == "news":
            return _news(body, content_type)
        reply = json.loads(body)
        if kind == "number":
            return [(None, _number(_follow(reply, path)))]
        days = _stablecoins(reply) if kind == "stablecoin_supply" else _fear_greed(reply)
        return list(sorted(days)[-_MOST_DAYS:])
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError):
        raise UnreadableError("its reply is not JSON") from None
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError):
        raise UnreadableError("its reply has an unexpected shape") from None


def _news(body: bytes, content_type: str) -> list[Row]:
    is_json = body.lstrip().startswith((b"{", b"["))
    items = _announcements(json.loads(body)) if is_json else _feed(body, content_type)
    rows = [(time, title[:_LONGEST_TITLE]) for time, title in items if title.strip()]
    return sorted(rows, key=lambda row: -(row[0] or 2**62))[:MOST_ITEMS]


def _feed(body: bytes, content_type: str) -> Iterator[Row]:
    import feedparser

    # Given bytes, it would first try them as a file's name.
    feed = feedparser.parse(
        io.BytesIO(body),
        response_headers={"content-type": content_type},
        resolve_relative_uris=False,
    )
    if not feed.get("version"):
        raise UnreadableError("its reply is no RSS or Atom feed, and no list of announcements")
    for entry in feed.entries:
        text = entry.get("title_detail") or entry.get("summary_detail") or {}
        title = text.get("value", "")[: 8 * _LONGEST_TITLE]
        if text.get("type") != "text/plain":
            title = html.unescape(re.sub(r"<[^<>]*>", "", title))
        date = entry.get("published_parsed") or entry.get("updated_parsed")
        yield calendar.timegm(date) * 1000 if date else None, title


def _announcements(reply: Any) -> Iterator[Row]:
    """Bybit's, OKX's or Binance's. An author may write any date in Bybit's `dateTimestamp`."""
    if "retCode" in reply:
        items = reply["result"]["list"]
    elif isinstance(reply["data"], list):
        items = reply["data"][0]["details"]
    else:
        items = [item for catalog in reply["data"]["catalogs"] for item in catalog["articles"]]
    for item in items:
        dates = map(item.get, ("publishTime", "pTime", "releaseDate", "dateTimestamp"))
        yield next((int(date) for date in dates if date), None), str(item["title"] or "")


def _stablecoins(reply: Any) -> Iterator[tuple[int, float]]:
    for day in reply:
        if in_dollars := day.get("totalCirculatingUSD"):
            yield int(day["date"]) * 1000, sum(map(_number, in_dollars.values()))


def _fear_greed(reply: Any) -> Iterator[tuple[int, float]]:
    for day in reply["data"]:
        if not 0 <= (value := _number(day["value"])) <= 100:
            raise UnreadableError("its index is not between 0 and 100")
        yield int(day["timestamp"]) * 1000, value


def _follow(reply: Any, path: str) -> Any:
    for key in filter(None, path.split(".")):
        try:
            reply = reply[int(key) if isinstance(reply, list) else key]
        except (LookupError, TypeError, ValueError):
            raise UnreadableError(f"its reply has no {key!r} where `path` looks for it") from None
    return reply


def _number(value: Any) -> float:
    try:
        return float(str(value))
    except ValueError:
        raise UnreadableError("its reply has no number where one should be") from None
