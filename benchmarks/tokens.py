"""What a backtest with news sends to a model, and gets back: prompt tokens plus five times reply's.

The model is scripted and approves all, in replies of a usual length. Four bytes count as a token.
It runs twice: with a model that learns nothing, and with one that learns from one study in 16,
which comes to two lessons a coin.
Give another program, such as an earlier release's `kestrel`, to count for that instead.
"""

import json
import os
import subprocess
import sys
import tempfile
import zlib
from collections import Counter
from functools import partial
from pathlib import Path

from tests.loopback.model import LoopbackModel, reply
from tests.support.command import KESTREL
from tests.support.lessons import a_draft, a_study

DATA = Path(__file__).parents[2] / "shared/data"
RELEASE_0_2_0 = {False: 11_778_923, True: 13_662_606}
"""What this prints for that release, by whether the model learns."""
REASON = (
    "The 4-hour and hourly trends agree with the trade, volume backs the signal, and neither "
    "funding nor the wider market speaks against it."
)


def answer(request, studied):
    """`studied` numbers the studies, and is None where the model learns nothing."""
    if request.is_reading:
        event = ("good", "bad", "none", "none")[zlib.crc32(request.brief.encode()) % 4]
        return {"event": event, "subject": " ".join(request.brief.split()[:3])}
    whole = a_study(request)
    if studied is not None and not request.is_ruling:
        lesson, turn = divmod(studied.setdefault(request.brief, len(studied)), 16)
        # The same words are never learned twice.
        words = f"th{chr(97 + lesson // 26)}{chr(97 + lesson % 26)} volume"
        whole["symbol_lessons"] = [] if turn else [a_draft(words)]
    if request.is_ruling:
        whole = reply(request, reason=REASON, values={"news_effect": "neutral"})
        if "lessons" in whole and "label" in str(request.schema):
            whole["lessons"] = [{"label": "confirmed", "relied_on": True}] * len(whole["lessons"])
        for reading in whole["readings"].values():
            reading["evidence"] = " ".join((request.line("News") or "").split()[:12])
    return {key: value for key, value in whole.items() if key in request.schema["properties"]}


def weighed(script):
    with LoopbackModel(script) as model, tempfile.TemporaryDirectory() as home:
        data = "--data", DATA / "candles", "--context", DATA / "context"
        places = "--home", home, "--out", Path(home, "out"), "--max-calls", "50000"
        # Release 0.2.0 lifts a drawdown halt by itself, so both rule on the whole period.
        command = [*(sys.argv[1:] or KESTREL), "replay", *data, *places]
        command += [] if sys.argv[1:] else ["--resume-after", "24h"]
        subprocess.run(command, env=os.environ | model.env(), check=True, capture_output=True)
    calls, sent, got = Counter(), Counter(), Counter()
    for request in model.requests:
        kind = "rulings" if request.is_ruling else "headlines" if request.is_reading else "studies"
        prompt = request.system + request.brief + json.dumps(request.schema, separators=(",", ":"))
        calls[kind] += 1
        sent[kind] += len(prompt.encode()) / 4
        got[kind] += len(json.dumps(script(request), ensure_ascii=False).encode()) / 4
    for kind, count in calls.items():
        print(f"{kind}: {count:,} calls, {sent[kind]:,.0f} tokens in and {got[kind]:,.0f} out")
    lessons = sum(request.brief.count("\nLesson ") for request in model.requests)
    print(f"{lessons / calls['rulings']:.2f} lessons a ruling")
    return sent.total() + 5 * got.total()


def main():
    shares = []
    for learns, before in RELEASE_0_2_0.items():
        total = weighed(partial(answer, studied={} if learns else None))
        shares.append(total / before)
        print(f"In, plus five times out: {total:,.0f}, or {shares[-1]:.1%} of release 0.2.0's\n")
    return max(shares) > 0.5


if __name__ == "__main__":
    sys.exit(main())
