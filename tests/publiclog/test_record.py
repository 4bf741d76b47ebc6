import json
from dataclasses import replace
from decimal import Decimal

import pytest

from kestrel.domain.ruling import Advice, Cause, Usage
from kestrel.publiclog.chain import GENESIS, record_hash, seal
from kestrel.publiclog.record import MAX_REASON, Record, public_fields
from kestrel.publiclog.verify import verify_log
from tests.support.bench import COINS, Bench
from tests.support.builders import a_ruling
from tests.support.records import HOSTILE, Log, a_decision

PUBLIC = """v seq time mode symbol side playbook counter_signal score ruling switch_to score_delta
    confidence reason agreement model artefact threshold consecutive_veto risk_words
    stop_tighten_pct position_scale lines rules_hash outcome prev hash sig"""


async def test_nothing_private_is_in_a_record(tmp_path):
    bench = Bench(tmp_path)
    bench.balance = 987_654
    bench.start()
    private = {"detail": "SECRET 401", "served_model": "SECRET", "brief": "SECRET"}
    usage = Usage(5, 31_337, 31_337, Decimal("3.1337"))
    prices = {"entry": Decimal("100.0123"), "stop": Decimal("95.4321"), "target": Decimal("111.17")}

    decisions = await bench.cycle(
        {"symbol": COINS[0], **prices},
        COINS[1],
        AUSDT=Advice("label", a_ruling(readings={"trend": "SECRET"}), usage=usage, **private),
        BUSDT=Advice("label", cause=Cause.UNREACHABLE, **private),
    )

    assert [record["outcome"] for record in bench.records] == ["approved", "advisor_failed"]
    assert [list(record) for record in bench.records] == [PUBLIC.split()] * 2
    hashes = ("rules_hash", "prev", "hash")
    text = json.dumps([[v for key, v in r.items() if key not in hashes] for r in bench.records])
    quantity = f"{decisions[0].plan.quantity:f}"[:3]
    for secret in ("SECRET", "unreachable", "100.0", "95.4", "111.1", "987", "337", quantity):
        assert secret not in text


def test_what_is_written_is_what_is_read_and_a_later_key_is_ignored(tmp_path):
    (written,) = Log(tmp_path, [a_decision()]).records

    read = Record.model_validate_json(json.dumps(written | {"later": 1}))

    assert list(read.model_dump(mode="json", exclude_unset=True).items()) == list(written.items())


def test_a_setup_that_was_never_put_to_the_advisor_has_no_record():
    with pytest.raises(ValueError, match="advisor"):
        public_fields(replace(a_decision(), advice=None), 1, "paper")


def test_a_reason_is_cut_only_after_the_flinch_has_read_it():
    record = public_fields(a_decision("Fine. " * 200 + "But risky."), 1, "paper")

    assert (len(record["reason"]), record["reason"][-1]) == (MAX_REASON, "…")
    assert record["risk_words"] == ["risk"]


def test_a_hostile_reason_is_kept_whole_on_one_line_that_no_terminal_obeys(tmp_path):
    log = Log(tmp_path, [a_decision(HOSTILE)])

    (line,) = log.path.read_text("utf-8").splitlines()
    assert json.loads(line)["reason"] == HOSTILE
    assert line.replace("\uffff", "").isprintable()


def test_what_canonical_json_cannot_hold_does_not_stop_the_log(tmp_path):
    ruling = a_ruling(reason="half \ud83d a pair", confidence=float("nan"), score_delta=10**30)
    log = Log(tmp_path, [a_decision(advice=Advice("model", ruling, agreement=1e-9))])

    (record,) = log.records
    assert (record["reason"], record["confidence"]) == ("half \ufffd a pair", None)
    assert (record["score_delta"], record["agreement"]) == (10, 0)
    assert verify_log(log.path).ok


@pytest.mark.parametrize(
    "value",
    [
        0.7,
        0.0001,
        0.00001,
        2.0,
        -0.0,
        1e21,
        2**53 - 1,
        True,
        None,
        {"b": 1.0, "a": 2},
        [1.0],
        [],
        "".join(map(chr, range(0x100))) + "\u2028风险\U0001f600",
        ["a\n", "\x7f"],
    ],
)
@pytest.mark.parametrize("key", ["z", "\ufb33", "sig"])
def test_a_sealed_hash_is_that_of_rfc_8785_whatever_the_record_holds(key, value):
    fields = {key: value, "seq": 1} | ({} if key.isascii() else {"\U0001f600": 1})

    assert seal(fields, GENESIS, None)[0] == record_hash(fields | {"prev": GENESIS})
