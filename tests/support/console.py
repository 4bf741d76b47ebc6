"""The console on loopback, in a thread or as `kestrel console`, and a client that has signed in."""

import os
import re
import subprocess
from contextlib import contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile

import httpx

from kestrel.system.network import LOOPBACK, listen
from kestrel.web.console.app import serving
from kestrel.web.console.guards import read_token
from tests.support.command import KESTREL
from tests.support.daemon import until
from tests.support.forked import Forked


@contextmanager
def served(console):
    with serving(console, listen(LOOPBACK, 0)) as address:
        yield address.rstrip("/")


@contextmanager
def console_process(home, env=None):
    """Gives the process, its address and its token."""
    command = [*KESTREL, "console", "--port", "0", "--home", str(home.root)]
    options = {"stdout": subprocess.PIPE, "encoding": "utf-8", "env": os.environ | (env or {})}
    with subprocess.Popen(command, **options) as process:
        try:
            said, token = process.stdout.readline(), read_token(home)
            assert token not in said
            yield process, re.search(r"http://[0-9.:]+", said)[0], token
        finally:
            process.kill()


@contextmanager
def forked_console(home):
    """As `console_process`, but sooner: for tests that are not about its start."""
    with NamedTemporaryFile() as file:
        output = Path(file.name)
        process = Forked(["console", "--port", "0", "--home", str(home.root)], os.environ, output)
        try:
            said = until(lambda: re.search(r"(http://[0-9.:]+)/ with", output.read_text()))
            yield process, said[1], read_token(home)
        finally:
            process.kill()


def visitor(address):
    return httpx.Client(base_url=address, headers={"Origin": address}, timeout=90, verify=False)


@contextmanager
def signed_in(address, token):
    with visitor(address) as client:
        client.base_url = (
            address + client.post("/sign-in", data={"token": token}).headers["Location"]
        )
        client.form_key = re.search(r'"form_key" value="(.+?)"', client.get("/nowhere").text)[1]
        yield client


def ask(client, kind, **fields):
    return client.post("/commands", data={"form_key": client.form_key, "kind": kind, **fields})


def confirm(client, path):
    """The page with its answer."""
    reply = client.post(path, data={"form_key": client.form_key})
    if reply.status_code != 303:
        return reply
    return until(lambda: "Under way" not in (page := client.get(path)).text and page)


def give(client, kind, **fields):
    return confirm(client, ask(client, kind, **fields).headers["Location"])
