"""A reply of nearly 1 MB is refused after its first pages, unless the bulk is thoughts or prose."""

import json

import pytest

from kestrel.advisor.reply import MAX_JSON, InvalidReplyError, json_object

BULK = 990_000


@pytest.mark.parametrize(
    "text",
    [
        "{" * BULK,
        "{}" * (BULK // 2),
        "</think>" * (BULK // 8),
        '{"a": [' + "1, " * (BULK // 3) + "1]}",
        '{"reason": "' + "风" * (BULK // 3) + '"}',
        ("{" + " " * 9000 + "}</think>") * 100,
    ],
    ids=["nested", "objects", "tags", "list", "string", "drafts"],
)
def test_a_huge_reply_is_refused_for_its_size(text):
    with pytest.raises(InvalidReplyError, match=r"longer than 16,000|over 200 objects|angle"):
        json_object(text)


def test_long_thoughts_and_prose_are_passed_over_and_the_limit_itself_is_taken():
    answer = {"a": "x" * (MAX_JSON - len('{"a": ""}'))}
    text = f"<think>{'{' * (BULK // 2)}</think>{json.dumps(answer)}{'so ' * (BULK // 6)}"
    assert json_object(text) == answer
