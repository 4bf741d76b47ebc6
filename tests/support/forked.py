"""`kestrel` as a process of its own, forked from one that has run a daemon already."""

import multiprocessing
import os
from unittest.mock import patch

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["tests.support.warm_up"])


class Forked:
    """As much of `subprocess.Popen` as the tests use. Both streams are appended to `output`."""

    def __init__(self, arguments, env, output, unpaced=False):
        self._process = _FORKS.Process(target=_run, args=(arguments, dict(env), output, unpaced))
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout):
        self._process.join(timeout)
        assert self.poll() is not None, f"the process outlived {timeout} s"
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self._process.terminate()

    def kill(self):
        """From any thread, which `poll` does not allow."""
        self._process.kill()


def no_pacing():
    return patch("kestrel.exchanges.client.Pacer.delay", lambda *_: 0)


def _run(arguments, env, output, unpaced):
    from kestrel.cli.main import main

    os.environ.clear()
    os.environ.update(env)
    with output.open("ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    if unpaced:
        no_pacing().start()
    main(arguments)
