import subprocess
import sys

import pytest

from kestrel.system.text import UNICODE, NotTextError, decode

TEXTS = [
    "{}",
    "a: 1",
    "# 风险",
    "# 🚀🚀🔥\n",
    "a: é£Žé™©!!??",
    "# coding: utf-16\n",
    "a: 存疑\n" * 900,
]


@pytest.mark.parametrize("encoding", [*UNICODE, "utf_8_sig"])
def test_every_unicode_form_is_read_however_short_or_odd_the_text(encoding):
    assert [decode(text.encode(encoding), "file").text for text in TEXTS] == TEXTS


@pytest.mark.parametrize("text", ["", "a", "风险", "😀", "€€", "→ ±"])
def test_valid_utf_8_wins_over_any_code_page(text):
    assert decode(text.encode(), "file", (*UNICODE, "gbk", "cp1252")).text == text


@pytest.mark.parametrize("end", ["", "\n"])
def test_gbk_is_refused_at_its_line_unless_it_is_asked_for(end):
    text = f"a: 1\n# 风险{end}"
    with pytest.raises(NotTextError, match=r"^file:2: this is not UTF-8 \(GBK"):
        decode(text.encode("gbk"), "file")
    assert decode(text.encode("gbk"), "file", (*UNICODE, "gbk")).text == text


def test_help_does_not_import_the_library():
    command = [sys.executable, "-X", "importtime", "-m", "kestrel", "--help"]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "typer" in imported
    assert "charset_normalizer" not in imported
