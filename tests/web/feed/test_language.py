import re

import feedparser
import pytest
from babel.messages.extract import extract_from_dir
from babel.messages.pofile import read_po

from kestrel.advisor.rubric import rubric_ruling
from kestrel.domain.ruling import Advice, Question
from kestrel.web.feed.language import CATALOGUES, preferred
from tests.support.builders import a_setup, shipped_book
from tests.support.records import Log, a_decision, varied


def test_the_catalogue_has_every_message_with_its_gaps_and_markup_and_no_other():
    sources = [("**.py", "python"), ("templates/**", "jinja2")]
    used = {found[2] for found in extract_from_dir(CATALOGUES.parent, sources)}
    with (CATALOGUES / "zh.po").open("rb") as file:
        messages = [message for message in read_po(file) if message.id]

    def first(text):
        return text if isinstance(text, str) else text[0]

    def fixed_parts(text):
        return sorted(re.findall(r"%\(\w+\)s|%|</?\w+>", first(text)))

    assert {first(message.id) for message in messages} == set(map(first, used))
    for message in messages:
        assert first(message.string), message.id
        assert not message.fuzzy, message.id
        assert fixed_parts(message.string) == fixed_parts(message.id)


@pytest.mark.parametrize(
    ("header", "language"),
    [("zh-CN,zh;q=0.9,en;q=0.8", "zh"), ("en-US,zh;q=0.5", "en"), ("fr, ZH-Hant;q=0.4", "zh"),
     ("zh;q=0", "en"), ("zh;q=high", "en"), ("", "en"), ("*", "en")],
)  # fmt: skip
def test_the_browsers_order_of_languages_counts(header, language):
    assert preferred(header) == language


def test_no_english_is_left_on_a_chinese_page_but_what_the_record_holds(tmp_path):
    log = Log(tmp_path, [*varied(4), a_decision("有风险。", losses=3)])
    as_written = r"<(code(?! class)|pre|blockquote)\b.*?</\1>|<[^>]*>|\[&#39;.*?\]|a-model|\w+USDT"
    with log.served() as client:
        for address in ("", "?rule=flinch", "?symbol=DOGE", "?side=up", "d/4", "d/5", "absent"):
            page = client.get(address, headers={"Accept-Language": "zh", "Accept": "text/html"})
            words = re.findall("[A-Za-z]{2,}", re.sub(as_written, "", page.text, flags=re.DOTALL))
            assert set(words) <= {"Kestrel", "English", "UTC", "JSON", "Atom", "HTTPS"}, address
        atom = feedparser.parse(client.get("feed.atom?lang=zh").content)

    assert atom.entries[0].title == "批准：BTCUSDT 做多"


def test_the_rubrics_reasons_and_readings_are_in_chinese_too(tmp_path):
    def by_the_rubric(**facts):
        asked = Question(a_setup(facts=facts))
        advice = Advice("rubric", rubric_ruling(asked, shipped_book().rubric))
        return a_decision(advice=advice, facts=facts, streak=5)

    log = Log(tmp_path, [by_the_rubric(extension=9), by_the_rubric(extension=2.5)])
    with log.served() as client:
        page = client.get("?lang=zh").text
        assert "The move has run too far" in client.get("?lang=en").text

    shown = "".join(re.findall('<article class="decision.*?</article>', page, re.DOTALL))
    assert re.findall("[A-Za-z]{2,}", re.sub(r"<[^>]*>|BTCUSDT|\[.*?\]", "", shown)) == []
    assert all(
        each in shown for each in ("行情已走得太远。", "“偏离幅度”", "短线<mark>超买</mark>")
    )


def test_an_open_page_that_updates_neither_follows_nor_undoes_a_later_choice(tmp_path):
    with Log(tmp_path).served() as client:
        client.get("?lang=en")

        for address in ("", "?lang=zh"):
            assert "仍在盘旋" in client.get(address, headers={"Page-Language": "zh"}).text

        assert "Still hovering" in client.get("", headers={"Accept-Language": "zh"}).text
