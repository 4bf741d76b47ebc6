"""A pytest plugin that prints a failure when it happens, as a boot's tests take minutes."""

import sys


def pytest_runtest_logreport(report):
    if report.failed:
        print(f"\n{report.longreprtext}", file=sys.__stdout__, flush=True)
