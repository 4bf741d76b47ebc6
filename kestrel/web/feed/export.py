"""Writes the feed as a static site. It replaces an earlier export, and nothing else."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from kestrel.domain.errors import InputError
from kestrel.system.files import drafted
from kestrel.web.feed.index import LogIndex
from kestrel.web.feed.query import FILTERS, Links, Query
from kestrel.web.feed.site import ASSETS, Site

_MARK = ".kestrel-export"
_LINKS = Links(static=True, root="")


def export_site(index: LogIndex, folder: Path) -> int:
    """Returns how many records the site shows."""
    index.refresh()
    if index.damaged:
        raise InputError(f"nothing was exported, as the log is damaged after record {len(index)}")
    _claim(folder)
    earlier = {*folder.glob("d/*.html"), *folder.glob("list/*-*.*"), folder / "decisions.pub"}
    for name, chunks in _files(Site(index, static=True)):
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


def _files(site: Site) -> Iterator[tuple[str, Iterable[bytes]]]:
    """The front page comes last, so that a visitor never follows a link to nothing."""
    index = site.index
    for name, (path, _) in ASSETS.items():
        yield f"static/{name}", [path.read_bytes()]
    if key := index.public_key():
        yield "decisions.pub", [f"{key}\n".encode()]
    yield "decisions.jsonl", index.content()[1]
    for seq in range(1, len(index) + 1):
        yield _LINKS.decision(seq), [site.decision(seq).encode()]
    firsts = [Query({name: value}) for name in FILTERS for value in index.values(name)]
    for first in (*firsts, Query()):
        for query in reversed(list(_pages(index, first))):
            root = "./" if query == Query() else "../"
            yield _LINKS.json(query), [site.json(query, root)]
            yield _LINKS.page(query), [site.page(query, root).encode()]
    yield "feed.atom", [site.atom(Query()).encode()]


def _pages(index: LogIndex, first: Query) -> Iterator[Query]:
    seqs = index.select(Query(first.filters, limit=len(index)))[0]
    yield first
    yield from map(first.beyond, seqs[first.limit - 1 : -1 : first.limit])
