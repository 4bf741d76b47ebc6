"""Serves a loopback model that always proceeds. It prints its settings, and ends with its input."""

import json
import sys

from tests.loopback.model import LoopbackModel

with LoopbackModel() as model:
    print(json.dumps(model.env()), flush=True)
    sys.stdin.read()
