import pytest

from kestrel.system.redaction import hide, redactor


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("key a/b+c=d.", "key [secret]."),
        ("?key=a%2Fb%2Bc%3Dd", "?key=[secret]"),
        ("bad token 0123456789abcdef", "bad token [secret]"),
        ("mqtt://me:word@host/", "mqtt://[secret]@host/"),
        ("?signature=3fa9&n=1", "?signature=[secret]&n=1"),
        ("an exit at x", "an exit at x"),
    ],
)
def test_a_secret_is_hidden_in_each_form_that_a_library_may_quote(text, shown):
    assert redactor(["a/b+c=d", "tgram://0123456789abcdef/7", "x"])(text) == shown


def test_a_caller_may_choose_the_mark():
    assert redactor(["s3cret", ""], "***")("s3cret signature=3f") == "*** signature=***"


def test_a_secret_that_holds_another_is_hidden_whole():
    assert hide("abcd abcdef", ["abcd", "abcdef"], "*") == "* *"


def test_a_short_secret_may_be_hidden_only_as_a_whole_word():
    assert hide("x exits, ab", ["x", "ab"], "*", whole_words=True) == "* exits, *"


def test_hiding_touches_nothing_but_what_it_is_given():
    text = "https://me@host/?signature=3f"
    assert hide(text, [], "*") == hide(text, ["", "h.st"], "*") == text
