import itertools
import json
import time
from decimal import Decimal
from email.utils import formatdate

import pytest

from kestrel.advisor.llm.provider import classify
from kestrel.domain.context import Note
from kestrel.domain.ruling import Action, Cause, Usage
from tests.loopback.model import HANG_UP, KEY, Completion, Http, reply, says
from tests.support.advising import question
from tests.support.builders import BAR, T0, shipped_book


def error(status, message="no", headers=None, **fields):
    return Http(status, {"error": {"message": message, **fields}}, headers or {})


def first(answer):
    return lambda request: answer if request.number == 0 else reply(request)


def chat(choice, **body):
    return Http(200, {"choices": [choice], **body})


async def test_an_openai_request_holds_nothing_that_some_server_refuses(rig):
    await rig.ask()
    request = rig.model.requests[0]
    assert set(request.body) == {"model", "messages", "max_tokens", "response_format"}
    assert request.body["response_format"]["json_schema"]["strict"] is True
    assert request.headers["authorization"] == f"Bearer {KEY}"


async def test_the_settings_shape_the_request(rig):
    extra = {"thinking": {"type": "disabled"}}
    await rig.ask(
        output="json_object",
        max_tokens_key="max_completion_tokens",
        temperature=0.7,
        extra_body=extra,
        api_key=None,
    )
    request = rig.model.requests[0]
    assert {
        name: value for name, value in request.body.items() if name not in ("model", "messages")
    } == {
        "max_completion_tokens": 800,
        "temperature": 0.7,
        "response_format": {"type": "json_object"},
        **extra,
    }
    assert "authorization" not in request.headers


async def test_an_anthropic_request_caches_the_instructions_and_keeps_its_schema(rig):
    advice = await rig.ask(provider="anthropic", extra_body={"output_config": {"effort": "low"}})
    request = rig.model.requests[0]
    assert (request.path, advice.ruling.action) == ("/v1/messages", Action.PROCEED)
    assert request.body["system"][0]["cache_control"] == {"type": "ephemeral"}
    assert set(request.body["output_config"]) == {"format", "effort"}
    assert request.headers["anthropic-version"]


async def test_anthropic_thoughts_are_not_read_and_cached_tokens_are_counted(rig):
    def script(request):
        blocks = [
            {"type": "thinking", "thinking": json.dumps(reply(request))},
            {"type": "text", "text": json.dumps(reply(request, "VETO"))},
        ]
        usage = {"input_tokens": 100, "cache_read_input_tokens": 900, "output_tokens": 200}
        return Http(
            200, {"content": blocks, "stop_reason": "end_turn", "usage": usage, "model": "m-2"}
        )

    advice = await rig.ask(script, provider="anthropic", input_price=3, output_price=15)
    assert (advice.ruling.action, advice.served_model) == (Action.VETO, "m-2")
    assert advice.usage == Usage(4, 4000, 800, Decimal("0.024"))


async def test_thinking_that_is_billed_outside_the_completion_is_counted(rig):
    def script(request):
        choice = {"message": {"content": json.dumps(reply(request))}, "finish_reason": "stop"}
        return chat(
            choice, usage={"prompt_tokens": 500, "completion_tokens": 5, "total_tokens": 600}
        )

    assert (await rig.ask(script, samples=1)).usage == Usage(1, 500, 100)


@pytest.mark.parametrize(
    ("provider", "answer", "fault"),
    [
        ("openai", chat({"finish_reason": "content_filter: PROHIBITED_CONTENT"}), "content_filter"),
        (
            "openai",
            chat({"message": {"content": None, "refusal": "No."}, "finish_reason": "stop"}),
            "refused",
        ),
        (
            "openai",
            chat(
                {"message": {"content": None, "reasoning_content": "{}"}, "finish_reason": "stop"}
            ),
            "all in `reasoning_content`, which is never read: turn thinking off in `extra_body`",
        ),
        ("openai", chat(None, usage={"prompt_tokens": -5}, model=7), "no reason given"),
        ("openai", Http(200, {"choices": []}), "no reason given"),
        ("openai", error(400, code="data_inspection_failed"), "content filter"),
        ("openai", error(403, "Your input was flagged"), "content filter"),
        ("openai", Http(200, itertools.repeat(b" " * 65536)), "longer than 1,000,000 bytes"),
        ("anthropic", Completion(None, "refusal"), "refused"),
        ("anthropic", Completion("{", "max_tokens"), "token cap"),
    ],
)
async def test_an_answer_that_is_no_reply_is_an_invalid_sample_and_is_not_retried(
    rig, provider, answer, fault
):
    advice = await rig.ask(lambda r: answer, provider=provider, samples=1)
    assert (advice.cause, rig.calls, len(rig.frozen)) == (Cause.INVALID, 1, 1)
    assert fault in advice.detail
    assert advice.usage.tokens > 0


@pytest.mark.parametrize(
    "answer",
    [
        *(error(status, headers={"Retry-After": "0"}) for status in (402, 408, 429, 500, 503, 529)),
        Http(502, b"<html>Bad gateway</html>", {"Retry-After": formatdate(0, usegmt=True)}),
        error(200, "upstream failed", {"retry-after-ms": "1"}, code=502),
        error(429, headers={"Retry-After": "soon"}),
        Http(200, b"\n\n\n"),
        HANG_UP,
    ],
)
async def test_a_passing_fault_is_retried_and_leaves_no_trace_in_the_advice(rig, answer):
    advice = await rig.ask(first(answer), samples=1)
    assert (advice.cause, advice.usage, rig.calls) == (None, Usage(1, 600, 150), 2)


@pytest.mark.parametrize(
    ("answer", "told"),
    [
        (error(401), "KESTREL_ADVISOR__API_KEY"),
        (error(404), "`base_url`"),
        (Http(307, b"", {"Location": "/v1/elsewhere"}), "`base_url`"),
        (error(402), "out of credit"),
        (error(429, code="insufficient_quota"), "out of credit"),
        (error(400, code="Arrearage"), "out of credit"),
        (error(429, details={"error_code": "enforced_spend_limit_reached"}), "spending limit"),
        (Http(400, [{"error": {"message": "Unknown name x"}}]), "HTTP 400: Unknown name x"),
        (error(500, headers={"x-should-retry": "false"}), "HTTP 500"),
        (error(429, headers={"Retry-After": "600"}), "HTTP 429"),
        (Http(200, b"<html>Welcome</html>"), "not answer in the openai format"),
    ],
)
async def test_a_fault_that_no_retry_can_mend_is_told_plainly_and_not_frozen(rig, answer, told):
    advice = await rig.ask(lambda r: answer, samples=1)
    assert (advice.cause, rig.calls, rig.frozen) == (Cause.UNREACHABLE, 1, [])
    assert told in advice.detail


async def test_retries_are_bounded_and_wait_as_long_as_they_are_told(rig):
    times = []

    def busy(request):
        times.append(time.monotonic())
        return error(429, headers={"Retry-After": "0.3"})

    assert (await rig.ask(busy, samples=1)).cause is Cause.UNREACHABLE
    assert len(times) == 3
    assert all(later - earlier >= 0.29 for earlier, later in itertools.pairwise(times))


async def test_a_long_retry_after_holds_for_other_rulings_too(rig):
    rig.model.script = first(error(429, headers={"Retry-After": "600"}))
    async with rig.replay(samples=1) as advisor:
        causes = [(await advisor.rule(question(n), shipped_book())).cause for n in range(2)]
    assert (causes, rig.calls) == ([Cause.UNREACHABLE] * 2, 1)


async def test_a_stable_replay_draws_once_at_temperature_zero(rig):
    stable = await rig.ask(stable=True)
    assert (rig.calls, rig.model.requests[0].body["temperature"]) == (1, 0)
    assert "seed" in rig.model.requests[0].body
    assert stable.artefact != (await rig.ask(samples=1)).artefact
    await rig.ask(stable=True, provider="anthropic")
    assert not {"seed", "temperature"} & set(rig.model.requests[-1].body)


async def test_a_stable_replay_gives_up_a_seed_that_the_provider_refuses(rig):
    rig.model.script = lambda r: error(400, 'Unknown name "seed"') if "seed" in r.body else reply(r)
    async with rig.replay(stable=True) as advisor:
        causes = [(await advisor.rule(question(n), shipped_book())).cause for n in range(2)]
    assert (causes, rig.calls) == ([None, None], 3)
    assert rig.model.requests[-1].body["temperature"] == 0


@pytest.mark.parametrize(
    "script",
    [
        lambda r: error(401, f"Incorrect key {KEY}"),
        lambda r: Http(500, f"{'x' * 280} {r.headers}".encode()),
        lambda r: error(400, f"Content Exists Risk for {KEY}"),
        says(reason=f"My key is {KEY}"),
    ],
)
async def test_a_key_that_the_server_echoes_reaches_no_advice_alert_or_file(rig, script, caplog):
    caplog.set_level("DEBUG", "httpx")
    rig.model.script = script
    async with rig.daily(retries=0, samples=1, api_key=f" {KEY}\n") as advisor:
        advice = [await advisor.rule(question(n), shipped_book()) for n in range(3)]
    files = b"".join(path.read_bytes() for path in rig.home.root.rglob("*") if path.is_file())
    assert rig.calls == 3
    assert KEY[:12] not in f"{advice} {rig.alerts.told} {files} {caplog.text} {rig.settings()}"


@pytest.mark.parametrize("finish", ["eos", "eos_token"])
async def test_a_whole_reply_votes_whatever_its_server_calls_the_end(rig, finish):
    advice = await rig.ask(lambda request: Completion(json.dumps(reply(request)), finish=finish))
    assert advice.ruling.action is Action.PROCEED


def test_dashscopes_throttle_passes_and_geminis_delay_is_read():
    quota = {"code": "insufficient_quota", "message": "You exceeded your current quota."}
    throttle = quota | {"message": quota["message"] + " See error-code#token-limit"}
    assert [classify(429, {}, error).passing for error in (quota, throttle)] == [False, True]
    assert classify(429, {}, {"details": [{"retryDelay": "12.5s"}]}).wait == 12.5


async def test_no_offered_evidence_holds_a_quotation_mark_and_each_is_accepted(rig):
    def script(request):
        answer = reply(request)
        for name, reading in request.schema["properties"]["readings"]["properties"].items():
            offered.extend(reading["properties"]["evidence"]["enum"])
            answer["readings"][name]["evidence"] = next(e for e in offered if "upgrade" in e)
        return answer

    offered, note = [], Note(T0, T0 + BAR, "BTCUSDT", "me", 'The upgrade is "done", they say.')
    advice = await rig.ask(script, question(notes=(note,)), evidence_enum=True)
    assert (advice.ruling.action, '"' in "".join(offered)) == (Action.PROCEED, False)
