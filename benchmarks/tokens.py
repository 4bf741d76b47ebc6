"""What a backtest with news sends to a model, and gets back: prompt tokens plus five times reply's.

The model is scripted and approves all, in replies of a usual length. Four bytes count as a token.
Give another program, such as an earlier release's `kestrel`, to count for that instead.
"""

import json
import os
import subprocess
import sys
import tempfile
import zlib
from collections import Counter
from pathlib import Path

from tests.loopback.model import LoopbackModel, reply
from tests.support.command import KESTREL
from tests.support.lessons import a_study

DATA = Path(__file__).parents[2] / "shared/data"
REASON = (
    "The 4-hour and hourly trends agree with the trade, volume backs the signal, and neither "
    "funding nor the wider market speaks against it."
)


def answer(request):
    if request.is_reading:
        event = ("good", "bad", "none", "none")[zlib.crc32(request.brief.encode()) % 4]
        return {"event": event, "subject": " ".join(request.brief.split()[:3])}
    whole = a_study(request)
    if request.is_ruling:
        whole = reply(request, reason=REASON, values={"news_effect": "neutral"})
        for reading in whole["readings"].values():
            reading["evidence"] = " ".join((request.line("News") or "").split()[:12])
    return {key: value for key, value in whole.items() if key in request.schema["properties"]}


def main():
    with LoopbackModel(answer) as model, tempfile.TemporaryDirectory() as home:
        data = "--data", DATA / "candles", "--context", DATA / "context"
        places = "--home", home, "--out", Path(home, "out"), "--max-calls", "50000"
        command = [*(sys.argv[1:] or KESTREL), "replay", *data, *places]
        subprocess.run(command, env=os.environ | model.env(), check=True, capture_output=True)
    calls, sent, got = Counter(), Counter(), Counter()
    for request in model.requests:
        kind = "rulings" if request.is_ruling else "headlines" if request.is_reading else "studies"
        prompt = request.system + request.brief + json.dumps(request.schema, separators=(",", ":"))
        calls[kind] += 1
        sent[kind] += len(prompt.encode()) / 4
        got[kind] += len(json.dumps(answer(request), ensure_ascii=False).encode()) / 4
    for kind, count in calls.items():
        print(f"{kind}: {count:,} calls, {sent[kind]:,.0f} tokens in and {got[kind]:,.0f} out")
    print(f"In, plus five times out: {sent.total() + 5 * got.total():,.0f}")


if __name__ == "__main__":
    main()
