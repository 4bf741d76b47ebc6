import pytest

from kestrel.config.home import Home
from kestrel.config.settings import load_settings, secret_values
from kestrel.domain.errors import InputError
from kestrel.domain.times import parse_time


def settings_of(folder, text, **environment):
    (folder / "config").mkdir()
    (folder / "config/kestrel.yaml").write_text(text)
    return load_settings(Home(folder), environment)


def test_a_shadow_takes_its_key_from_the_environment_and_nothing_from_the_advisor(tmp_path):
    text = "advisor: {language: zh}\nshadows:\n  big_2: {provider: rubric}"

    settings = settings_of(tmp_path, text, KESTREL_SHADOWS__BIG_2__API_KEY="sk-shadow")

    assert (settings.shadows["big_2"].language, settings.shadows["big_2"].samples) == ("en", 1)
    assert "sk-shadow" in secret_values(settings)


@pytest.mark.parametrize(("cutoff", "unread"), [("2024-02", "03-01"), ("2024-06-10", "06-11")])
def test_a_cutoff_takes_in_its_whole_month_or_day(tmp_path, cutoff, unread):
    advisor = settings_of(tmp_path, f"advisor:\n  knowledge_cutoff: {cutoff}").advisor

    assert advisor.unread_from == parse_time(f"2024-{unread}")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("advisor: {knowledge_cutoff: 2024-13}", "write a month or a day"),
        ("advisor: {knowledge_cutoff: last June}", "write a month or a day"),
        ("shadows: {../up: {provider: rubric}}", "name a shadow with"),
        ("shadows: {Big: {provider: rubric}}", "name a shadow with"),
        ("shadows: {big: {provider: openai}}", "needs a `model`"),
        ("shadows: {big: {api_key: sk-1}}", "KESTREL_SHADOWS__BIG__API_KEY"),
        (f"shadows: { {f's{n}': {'provider': 'rubric'} for n in range(11)} }", "10"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, said):
    with pytest.raises(InputError, match=said):
        settings_of(tmp_path, text)
