"""Writes the feed as a static site. It replaces an earlier export, and nothing else."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from kestrel.domain.errors import InputError
from kestrel.publiclog.source import KEY_NAME, LOG_NAME, STAMPS_NAME, held_name
from kestrel.system.files import drafted
from kestrel.web.feed.index import LogIndex
from kestrel.web.feed.language import LANGUAGES
from kestrel.web.feed.query import FILTERS, Links, Query
from kestrel.web.feed.site import ASSETS, Site

_MARK = ".kestrel-export"


def export_site(index: LogIndex, folder: Path) -> int:
    """Returns how many records the site shows."""
    index.refresh()
    if index.damaged:
        raise InputError(f"nothing was exported, as the log is damaged after record {len(index)}")
    _claim(folder)
    earlier = {*folder.glob("d/*.html"), *folder.glob("list/*-*.*"), *folder.glob("held/*.json")}
    earlier |= {folder / KEY_NAME, folder / STAMPS_NAME}
    for name, chunks in chain(_withdrawn(index, folder), _files(index)):
        (folder / name).parent.mkdir(exist_ok=True)
        with drafted(folder / name) as draft, draft.open("wb") as file:
            file.writelines(chunks)
        earlier.discard(folder / name)
    for stale in earlier:
        stale.unlink(missing_ok=True)
    return len(index)


def _claim(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file: give a folder for the site")
    folder.mkdir(parents=True, exist_ok=True)
    # A checkout that is ready for a static host has hidden files, and may have a CNAME.
    others = [p.name for p in folder.iterdir() if not p.name.startswith(".") and p.name != "CNAME"]
    if others and not (folder / _MARK).exists():
        raise InputError(
            f"{folder} holds other files, such as {min(others)}: "
            "give an empty folder, or one that an earlier export wrote"
        )
    (folder / _MARK).write_text("`kestrel log export` wrote this folder, and may write it again.\n")


def _withdrawn(index: LogIndex, folder: Path) -> Iterator[tuple[str, Iterable[bytes]]]:
    """A notice for each waiting record that an earlier export showed, and for no other."""
    for digest, (seq, _) in index.held().items():
        shown = (folder / name for name in (Links(True, "").decision(seq), held_name(digest)))
        if any(map(Path.exists, shown)) and (notice := index.held_notice(digest)):
            yield held_name(digest), [notice.encode()]


def _files(index: LogIndex) -> Iterator[tuple[str, Iterable[bytes]]]:
    """The front pages come last, so that a visitor never follows a link to nothing."""
    sites = [(Site(index, True, name), Links(True, "", name)) for name in LANGUAGES]
    for name, (path, _) in ASSETS.items():
        yield f"static/{name}", [path.read_bytes()]
    if key := index.public_key():
        yield KEY_NAME, [f"{key}\n".encode()]
    yield LOG_NAME, index.content()[1]
    if index.stamps.count(len(index)):
        yield STAMPS_NAME, index.stamps.content(len(index))
    for seq in range(1, len(index) + 1):
        for site, links in sites:
            yield links.decision(seq), [site.decision(seq).encode()]
    firsts = [Query({name: value}) for name in FILTERS for value in index.values(name)]
    for first in (*firsts, Query()):
        for query in reversed(list(_pages(index, first))):
            root = "./" if query == Query() else "../"
            for site, links in sites:
                yield links.page(query), [site.page(query, root).encode()]
            yield links.json(query), [site.json(query, root)]
    for site, links in sites:
        yield links.atom({}), [site.atom(Query()).encode()]


def _pages(index: LogIndex, first: Query) -> Iterator[Query]:
    seqs = index.select(Query(first.filters, limit=len(index)))[0]
    yield first
    yield from map(first.beyond, seqs[first.limit - 1 : -1 : first.limit])
