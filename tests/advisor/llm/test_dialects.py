"""With only a provider's name and a model, against stand-ins that refuse what each is said to.

The refusals follow the providers' SDKs and documentation, and their users' reports.
"""

import json
from dataclasses import replace
from decimal import Decimal

import pytest

from kestrel.advisor.llm.formats import request_parts, write_request
from kestrel.advisor.prompt import Prompt
from kestrel.advisor.providers import DIALECTS
from kestrel.advisor.settings import AdvisorSettings
from kestrel.checks.probes import probe_models
from kestrel.config.settings import Settings
from kestrel.domain.context import LessonText
from kestrel.domain.errors import KestrelError
from kestrel.domain.ruling import Cause
from tests.loopback.model import Completion, Http, reply
from tests.support.advising import question
from tests.support.builders import shipped_book
from tests.support.lessons import a_study


def mode(body):
    return body.get("response_format", {}).get("type")


def empty_object(body):
    return '"properties": {}' in json.dumps(body)


def effort(body, *taken):
    return body.get("reasoning_effort") not in (None, *taken)


def openai(*efforts):
    def refusals(body):
        if efforts and "max_tokens" in body:
            yield "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."
        if efforts and "temperature" in body:
            yield "Unsupported value: 'temperature' does not support this value."
        if effort(body, *efforts):
            yield "Unsupported value: 'reasoning_effort' is not supported with this model."

    return refusals


def anthropic(always_thinks):
    def refusals(body):
        if unknown := body.keys() & {"temperature", "seed", "response_format", "reasoning_effort"}:
            yield f"{unknown.pop()}: Extra inputs are not permitted"
        if "max_tokens" not in body:
            yield "max_tokens: Field required"
        if always_thinks and "thinking" in body:
            yield '"thinking.type.disabled" is not supported for this model.'
        if always_thinks and body["max_tokens"] < 2000:
            yield "This stand-in would use up the cap."

    return refusals


def gemini(body):
    if unknown := body.keys() & {"seed", "thinking", "reasoning"}:
        yield f'Invalid JSON payload received. Unknown name "{unknown.pop()}"'
    if effort(body, "low", "medium", "high"):
        yield "Budget 0 is invalid. This model only works in thinking mode."
    if empty_object(body):
        yield "properties: should be non-empty for OBJECT type"


def json_mode_only(body):
    if mode(body) == "json_schema":
        yield "This type is unavailable now"
    if mode(body) == "json_object" and "json" not in json.dumps(body["messages"]).lower():
        yield "Prompt must contain the word"


def qwen(body):
    yield from json_mode_only(body)
    if body.get("enable_thinking") is not False:
        yield "parameter.enable_thinking must be set to false for non-streaming calls"


def groq(schemas, *efforts):
    def refusals(body):
        if effort(body, *efforts):
            yield "`reasoning_effort` is not supported with this model"
        if mode(body) == "json_schema" and not schemas:
            yield "This model does not support response format `json_schema`."
        if empty_object(body):
            yield "'required' present but 'properties' is missing"

    return refusals


def xai(body):
    if effort(body):
        yield f"Model {body['model']} does not support parameter reasoningEffort."


def openrouter(*efforts):
    def refusals(body):
        if body.get("provider") != {"require_parameters": True}:
            yield "This stand-in would drop the shape in silence."
        if "reasoning" in body and not efforts:
            yield "No endpoints found that can handle the requested parameters."
        elif "reasoning" in body and body["reasoning"]["effort"] not in efforts:
            yield "Reasoning is mandatory for this endpoint and cannot be disabled."

    return refusals


def ollama(body):
    if "max_tokens" not in body:
        yield "This stand-in would write without end."


STAND_INS = [
    ("openai", openai(), "json_schema"),
    ("openai", openai("none", "low"), "json_schema"),
    ("openai", openai("low"), "json_schema"),
    ("anthropic", anthropic(always_thinks=False), "json_schema"),
    ("anthropic", anthropic(always_thinks=True), "json_schema"),
    ("gemini", gemini, "json_schema"),
    ("deepseek", json_mode_only, "json_object"),
    ("qwen", qwen, "json_object"),
    ("groq", groq(True, "low"), "json_schema"),
    ("groq", groq(False), "json_object"),
    ("xai", xai, "json_schema"),
    ("openrouter", openrouter(), "json_schema"),
    ("openrouter", openrouter("low"), "json_schema"),
    ("ollama", ollama, "json_schema"),
]


def serving(refusals):
    def script(request):
        message = next(refusals(request.body), None)
        status = 404 if message and "No endpoints" in message else 400
        if message:
            return Http(status, {"error": {"message": message}})
        return reply(request) if request.is_ruling or request.is_reading else a_study(request)

    return script


@pytest.mark.parametrize(("provider", "refusals", "output"), STAND_INS)
async def test_every_shape_of_request_gets_through_and_a_refused_form_is_not_sent_again(
    rig, monkeypatch, provider, refusals, output
):
    # The stand-in takes the place of the provider's own address.
    own = replace(DIALECTS[provider], base_url=rig.model.url)
    monkeypatch.setitem(DIALECTS, provider, own)
    rig.model.script = serving(refusals)
    settings = Settings(advisor={"provider": provider, "model": "grok-reasoning"})

    said = await probe_models(settings, rig.home, shipped_book())

    for shape in ("a plain ruling", "a full ruling", "a headline", "a study"):
        assert f"valid reply to {shape}" in said
    refused = [json.dumps(r.body) for r in rig.model.requests if any(refusals(r.body))]
    assert len(refused) == len(set(refused)) <= 3
    last = rig.model.requests[-1]
    assert ("json_schema" if last.schema else mode(last.body)) == output


def test_each_provider_has_a_stand_in():
    assert {provider for provider, _, _ in STAND_INS} == DIALECTS.keys()


async def test_a_compatible_address_with_a_reasoning_model_works_for_a_whole_ruling(rig):
    advice = await rig.ask(serving(openai("low")))
    assert (advice.cause, advice.usage.calls) == (None, 4)


async def test_what_the_operator_set_is_never_given_up(rig):
    advice = await rig.ask(serving(groq(False)), output="json_schema", samples=1)
    assert (advice.cause, rig.calls) == (Cause.UNREACHABLE, 1)


async def test_doctor_notices_a_shape_that_alone_is_refused(rig):
    rig.model.script = lambda r: Http(400, b"no") if r.is_reading else reply(r)
    with pytest.raises(KestrelError, match="not reached for a headline: HTTP 400"):
        await probe_models(Settings(advisor=rig.settings()), rig.home, shipped_book())


def first_request(**settings):
    model, prompt = AdvisorSettings(model="m", **settings), Prompt("", "", {})
    parts = request_parts(model, prompt, stable=False)
    return write_request(model, prompt, (forms[0] for forms in parts.values()))


def test_a_known_address_has_its_dialect_and_the_operators_thinking_stands():
    deepseek = first_request(provider="openai", base_url="https://api.deepseek.com")
    assert deepseek == first_request(provider="deepseek")
    thinks = first_request(provider="anthropic", extra_body={"output_config": {"effort": "high"}})
    assert "thinking" not in thinks.body


def test_a_hosted_model_has_its_list_price_unless_one_is_set():
    listed = AdvisorSettings(provider="anthropic", model="claude-haiku-4-5", budget={"cost": 5})
    assert listed.prices == (1, 5)
    own = listed.model_copy(update={"input_price": Decimal(2), "output_price": Decimal(3)})
    assert own.prices == (2, 3)
    assert AdvisorSettings(provider="anthropic", model="unheard-of").prices is None
    assert AdvisorSettings(provider="ollama", model="gpt-oss-20b").prices is None


@pytest.mark.parametrize("counted", [60, 2050, 4096])
async def test_a_prompt_that_the_server_cut_short_casts_no_vote(rig, counted):
    advice = await rig.ask(lambda r: Completion(json.dumps(reply(r)), input_tokens=counted))
    assert (advice.ruling, rig.frozen) == (None, [])
    assert "cut the prompt short" in advice.detail


async def test_ollama_is_asked_for_a_context_that_holds_a_long_brief(rig):
    def ollama_with_its_defaults(request):
        text = json.dumps(reply(request))
        if request.body.get("options", {}).get("num_ctx", 4096) < 8192:
            return Completion(text, input_tokens=4096)
        counts = {"prompt_eval_count": 5000, "eval_count": 90}
        return Http(
            200, {"message": {"content": text}, "done": True, "done_reason": "stop"} | counts
        )

    lessons = tuple(LessonText(f"{n}", *["量能不足时突破多会失败" * 20] * 4) for n in range(5))
    asked = question(lessons=lessons)
    own = {"extra_body": {"stop": ["END"]}, "max_tokens_key": "max_completion_tokens"}

    advice = await rig.ask(
        ollama_with_its_defaults, asked, provider="ollama", samples=1, max_tokens=700, **own
    )

    assert (advice.cause, advice.usage.tokens) == (None, 5090)
    (request,) = rig.model.requests
    assert (request.path, request.body["think"]) == ("/api/chat", False)
    assert "ruling" in request.body["format"]["required"]
    assert request.body["options"].items() >= {"num_predict": 700, "stop": ["END"]}.items()


async def test_a_prompt_that_is_refused_for_its_length_says_what_to_do(rig):
    refusal = Http(400, {"error": "the input length exceeds the context length"})
    assert "a model with a longer context" in (await rig.ask(lambda r: refusal)).detail


async def test_a_whole_prompt_that_is_as_long_as_a_context_by_chance_votes(rig):
    def script(request):
        counted = 2048 + request.brief.count("\n-")
        return Completion(json.dumps(reply(request)), input_tokens=counted)

    advice = await rig.ask(script, samples=1)
    assert (advice.cause, advice.usage.calls) == (None, 2)


async def test_an_error_that_no_other_form_mends_does_not_cost_the_schema(rig):
    rig.model.script = lambda _: Http(400, {"error": {"message": "The JSON body is too long."}})
    async with rig.replay(samples=1) as advisor:
        await advisor.rule(question(), shipped_book())
        rig.model.script = reply
        await advisor.rule(question(), shipped_book())
    assert rig.model.requests[-1].schema


async def test_a_bad_generation_is_one_invalid_sample(rig):
    bad = Http(400, {"error": {"message": "Adjust your prompt.", "code": "json_validate_failed"}})
    advice = await rig.ask(lambda request: bad if request.number == 0 else reply(request))
    assert (advice.cause, rig.calls) == (None, 5)
    assert "1 of 5 dropped" in advice.detail


async def test_openrouters_real_cause_is_told(rig):
    error = {"message": "Provider returned error", "metadata": {"raw": "The region is closed."}}
    advice = await rig.ask(lambda request: Http(400, {"error": error}), samples=1)
    assert "The region is closed." in advice.detail
