"""Has the public log's head time-stamped by an RFC 3161 authority. Nothing waits for it.

Only the newest head is ever sent, so one stamp catches up with an outage of any length.
"""

import asyncio
import os
from pathlib import Path

import httpx
from cryptography.hazmat.primitives.serialization import Encoding
from rfc3161_client import TimestampRequestBuilder
from sqlmodel import select

from kestrel.config.home import Home
from kestrel.domain.ports import Alerts
from kestrel.journal.database import Database
from kestrel.journal.queries import log_head
from kestrel.journal.tables import RecordRow
from kestrel.publiclog.chain import MAX_LINE
from kestrel.publiclog.settings import StampSettings
from kestrel.publiclog.stamps import (
    StampError,
    check_stamp,
    parse_stamp,
    read_roots,
    roots_file,
    stamp_line,
    stamped_message,
    stamps_file,
)
from kestrel.system.alerts import Failures
from kestrel.system.clock import backoff
from kestrel.system.files import write_whole

_TIMEOUT, _LONGEST_PAUSE = 20, 300
_LARGEST_REPLY = MAX_LINE // 2
_QUERY = {"Content-Type": "application/timestamp-query"}


class Stamper:
    def __init__(
        self, settings: StampSettings, home: Home, database: Database, alerts: Alerts
    ) -> None:
        assert settings.url
        assert settings.root
        self._url, self._pause = settings.url, settings.pause_seconds
        self._root = home.settings_file.parent / settings.root.expanduser()
        self._log, self._database, self._alerts = home.public_log, database, alerts
        self._failures = Failures(alerts, "stamps")

    async def run(self, poll: float) -> None:
        self._roots = read_roots(self._root)
        await asyncio.to_thread(self._keep_roots)
        stamped = self._last_stamped()
        async with await asyncio.to_thread(httpx.AsyncClient, timeout=None) as client:
            pauses = backoff(self._pause, max(self._pause, _LONGEST_PAUSE))
            while True:
                seq, digest = log_head(self._database)
                if seq <= stamped:
                    await asyncio.sleep(poll)
                    continue
                try:
                    reply = await self._ask(client, stamped_message(seq, digest))
                except StampError as error:
                    unstamped = f"Records from {stamped + 1} on have no time stamp yet"
                    self._failures.add(f"{unstamped}: {error}")
                    await asyncio.sleep(next(pauses))
                    continue
                line = stamp_line(seq, digest, reply)
                await asyncio.to_thread(_append, stamps_file(self._log), line)
                self._failures.clear()
                stamped = seq
                pauses = backoff(self._pause, max(self._pause, _LONGEST_PAUSE))
                await asyncio.sleep(self._pause)

    async def _ask(self, client: httpx.AsyncClient, message: bytes) -> bytes:
        request, reply = TimestampRequestBuilder().data(message).build(), b""
        try:
            async with (
                asyncio.timeout(_TIMEOUT),
                client.stream("POST", self._url, content=request.as_bytes(), headers=_QUERY) as got,
            ):
                if not got.is_success:
                    raise StampError(f"stamps.url answered HTTP {got.status_code}")
                async for chunk in got.aiter_bytes():
                    reply += chunk
                    if len(reply) > _LARGEST_REPLY:
                        raise StampError("the reply from stamps.url is too large for a stamp")
        except (httpx.HTTPError, httpx.InvalidURL, TimeoutError) as error:
            raise StampError(f"stamps.url cannot be reached ({type(error).__name__})") from None
        try:
            check_stamp(reply, message, self._roots, request.nonce)
        except StampError as error:
            raise StampError(f"the reply does not verify against stamps.root: {error}") from None
        return reply

    def _keep_roots(self) -> None:
        """Add the roots to the log's file of them. Earlier ones stay, to check earlier stamps."""
        path = roots_file(self._log)
        kept = path.read_bytes() if path.exists() else b""
        wanted = (root.public_bytes(Encoding.PEM) for root in self._roots)
        if new := b"".join(root for root in wanted if root not in kept):
            write_whole(path, kept + new, 0o644)

    def _last_stamped(self) -> int:
        """Sets aside what ends the file and is no stamp of this journal's, such as a torn line."""
        path = stamps_file(self._log)
        with path.open("a+b") as file:
            size = end = file.seek(0, os.SEEK_END)
            seq = 0
            while end and not seq:
                tail = os.pread(file.fileno(), min(end, MAX_LINE), max(0, end - MAX_LINE))
                line = tail[tail.rfind(b"\n", 0, -1) + 1 :]
                if not (seq := self._own_seq(line)):
                    end -= len(line)
            if end < size:
                aside = path.with_name(f"{path.name}.damaged")
                _append(aside, os.pread(file.fileno(), size - end, end) + b"\n")
                file.truncate(end)
                self._alerts.event(
                    f"{path} ended in lines that are not stamps of this log. "
                    f"They are kept in {aside.name}."
                )
        return seq

    def _own_seq(self, line: bytes) -> int:
        if not line.endswith(b"\n") or not (stamp := parse_stamp(line)):
            return 0
        stored = self._database.read(select(RecordRow.hash).where(RecordRow.seq == stamp.seq))
        return stamp.seq if stored and stored[0].hash == stamp.hash else 0


def _append(path: Path, line: bytes) -> None:
    with path.open("ab") as file:
        file.write(line)
        file.flush()
        os.fsync(file.fileno())
