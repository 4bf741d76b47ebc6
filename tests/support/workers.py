"""A plugin that collects the tests once, and then forks the workers that run them.

    python -m pytest -p tests.support.workers [--workers N]

Importing and collecting takes ten seconds, or thirty in a new checkout, and each of pytest-xdist's
workers would do it again.
"""

import io
import multiprocessing
import os
import tempfile
import warnings
from collections import deque
from itertools import groupby
from multiprocessing.connection import wait

import pytest

_FORKS = multiprocessing.get_context("fork")


def pytest_addoption(parser):
    # Four more than there are cores, as many tests wait for a process or a socket.
    parser.addoption("--workers", type=int, default=(os.cpu_count() or 1) + 4)


@pytest.hookimpl(tryfirst=True)
def pytest_runtestloop(session):
    config = session.config
    if session.testsfailed or config.option.collectonly:
        return None
    backlog, workers = Backlog(session.items), {}
    config._tmp_path_factory.getbasetemp()
    try:
        for _ in range(config.option.workers):
            ours, theirs = _FORKS.Pipe()
            workers[ours] = _FORKS.Process(
                target=Worker(session, theirs).run, args=([*workers, ours],)
            )
            workers[ours].start()
            theirs.close()
        _serve(session, backlog, workers)
    finally:
        for worker in workers.values():
            worker.kill()
    return True


def _serve(session, backlog, workers):
    """Hand out tests and pass on what becomes of them, until every worker has ended."""
    config, running = session.config, {}
    while workers:
        for line in wait(list(workers)):
            try:
                kind, content = line.recv()
            except EOFError:
                (worker := workers.pop(line)).join()
                if worker.exitcode or line in running:
                    session.shouldfail = f"a worker died in {running.get(line)}"
                continue
            if kind == "next":
                line.send(backlog.take(line))
            elif kind == "start":
                running[line] = content
            elif kind == "warning":
                _warn(config, *content)
            else:
                report = config.hook.pytest_report_from_serializable(config=config, data=content)
                config.hook.pytest_runtest_logreport(report=report)
                if report.when == "teardown":
                    del running[line]
        if session.shouldfail:
            raise session.Failed(session.shouldfail)


def _warn(config, nodeid, text, filename, lineno):
    message = warnings.WarningMessage(text, Warning, filename, lineno)
    told = {"warning_message": message, "when": "runtest", "nodeid": nodeid, "location": None}
    config.hook.pytest_warning_recorded.call_historic(kwargs=told)


class Backlog:
    """A worker keeps to one file, whose tests share fixtures. At the end it helps with another."""

    def __init__(self, items):
        by_file = groupby(range(len(items)), lambda number: items[number].path)
        self._files = [deque(numbers) for _, numbers in by_file]
        self._untouched, self._in_hand = list(self._files), {}

    def take(self, worker):
        """The number of a test, or None once all are taken."""
        if not self._in_hand.get(worker):
            # From the last file back: the browser's long tests must not be left to the end.
            fullest = max(self._files, key=len, default=None)
            self._in_hand[worker] = self._untouched.pop() if self._untouched else fullest
        return self._in_hand[worker].popleft() if self._in_hand[worker] else None


class Worker:
    def __init__(self, session, line):
        self._session, self._config, self._line = session, session.config, line

    def run(self, parents_lines):
        for line in parents_lines:
            line.close()  # Or it would wait for ever on a parent that was killed.
        self._part_from_parent()
        item = self._next()
        while item:
            following = self._next()
            self._config.hook.pytest_runtest_protocol(item=item, nextitem=following)
            item = following

    def pytest_runtest_logstart(self, nodeid):
        self._line.send(("start", nodeid))

    def pytest_runtest_logreport(self, report):
        data = self._config.hook.pytest_report_to_serializable(config=self._config, report=report)
        self._line.send(("report", data))

    def pytest_warning_recorded(self, warning_message, when, nodeid):
        if when == "runtest":
            place = warning_message.filename, warning_message.lineno
            self._line.send(("warning", (nodeid, repr(warning_message.message), *place)))

    def _next(self):
        self._line.send(("next", None))
        number = self._line.recv()
        return None if number is None else self._session.items[number]

    def _part_from_parent(self):
        """Take files of its own for temporary data and captured output, and print no report."""
        plugins, folders = self._config.pluginmanager, self._config._tmp_path_factory
        folders._basetemp = folders.mktemp("worker")
        capture = plugins.get_plugin("capturemanager")._global_capturing
        for stream in filter(None, (capture.out, capture.err)):
            with tempfile.TemporaryFile() as file:
                os.dup2(file.fileno(), stream.tmpfile.fileno())
        plugins.get_plugin("terminalreporter")._tw._file = io.StringIO()
        plugins.register(self)
