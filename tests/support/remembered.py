"""Work that thousands of tests would repeat with one result is done once in a process.

A process that is not forked has none of this, and nor has a test that uses `forgotten`.
"""

import os
import sqlite3
import sys
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from types import MethodType
from unittest.mock import patch

import httpx
from ccxt.base.exchange import BaseExchange

from kestrel.config.rule_files import load_rule_book, rule_paths
from kestrel.journal.database import Database

_BOOKS, _LARGEST_FILE = {}, 50_000


@cache
def install():
    _migrate_once()
    _read_rules_once()
    _alias_methods_once()
    _read_certificates_once()


def _migrate_once():
    """A new journal is given what the migrations made of the first. An older one is migrated."""
    with TemporaryDirectory() as folder:
        Database(path := Path(folder, "journal.db")).close()
        with closing(sqlite3.connect(path)) as template:
            tables = [sql for (sql,) in template.execute("SELECT sql FROM sqlite_master") if sql]
            rows = [line for line in template.iterdump() if line.startswith("INSERT")]

    def from_template(database, migrate=Database._migrate):
        with database.transaction() as connection:
            if not connection.exec_driver_sql("SELECT * FROM sqlite_master").all():
                for statement in tables + rows:
                    connection.exec_driver_sql(statement)
                return
        migrate(database)

    Database._migrate = from_template


def _read_rules_once():
    """Rule files with the very bytes of some that were sound give the same book."""
    load = load_rule_book

    def by_content(folder):
        content = _content(folder)
        if content in _BOOKS:
            return _BOOKS[content]
        book = load(folder)
        if content and content == _content(folder):
            _BOOKS[content] = book
        return book

    for name, module in list(sys.modules.items()):
        if name.startswith("kestrel.") and vars(module).get("load_rule_book") is load:
            module.load_rule_book = by_content


def _content(folder):
    """None unless each rule file is absent, or small and plain."""
    files = [path for path in rule_paths(Path(folder)).values() if os.path.lexists(path)]
    try:
        if all(path.is_file() and path.stat().st_size < _LARGEST_FILE for path in files):
            return tuple((path.name, path.read_bytes()) for path in files)
    except OSError:
        pass
    return None


@contextmanager
def forgotten():
    """For tests of how rule files are read."""
    with patch(f"{__name__}._content", lambda folder: None):
        yield


def _alias_methods_once():
    """Each new ccxt client gives its class a camelCase name for every method that `dir` lists."""
    attributes = {}

    def unaliased(client):
        if known := attributes.get(type(client)):
            return known.union(vars(client))
        names = object.__dir__(client)
        attributes[type(client)] = {
            name for name in names if not isinstance(getattr(client, name, None), MethodType)
        }
        return names

    BaseExchange.__dir__ = unaliased


def _read_certificates_once():
    """Each new httpx client reads every authority's, which takes longer than most tests."""

    @cache
    def context(*variables, **options):
        return httpx.create_ssl_context(**options)

    def for_environment(**options):
        return context(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"), **options)

    patch("httpx._transports.default.create_ssl_context", for_environment).start()
