"""Telegram's commands, from a loopback Bot API to the loopback exchange's books."""

import signal
from decimal import Decimal

import pytest
from pydantic import ValidationError

from kestrel.config.settings import TelegramSettings
from kestrel.domain.text import amount
from tests.loopback.telegram import TOKEN, LoopbackTelegram, confirmed, reply_to
from tests.support.daemon import Rig
from tests.support.escalation import escalate


@pytest.fixture
def bot():
    with LoopbackTelegram() as bot:
        yield bot


@pytest.fixture
def rig(tmp_path, bot):
    with Rig(tmp_path, mode="testnet", **bot.settings) as rig:
        yield rig


def buttons(rig, bot, offer=0):
    offers = rig.until(lambda: [m for m in bot.sent if "reply_markup" in m][offer:], "an offer")
    return [button["callback_data"] for button in offers[0]["reply_markup"]["inline_keyboard"][0]]


def test_the_operator_approves_tightens_closes_and_halts(rig, bot):
    waiting = escalate(rig)
    symbol, (approve, _) = waiting["symbol"], buttons(rig, bot)
    assert f"Decision 1: {symbol} short was escalated" in bot.sent[0]["text"]
    assert "parse_mode" not in bot.sent[0]

    def ask(text):
        return reply_to(rig, bot, bot.write, text)

    assert reply_to(rig, bot, bot.press, approve).startswith(f"Done: Filled {symbol}")
    held = rig.venue.position(symbol)
    assert "already approved (Telegram user 42)" in reply_to(rig, bot, bot.press, approve)
    assert rig.venue.position(symbol) == held < 0
    assert "1 asked, 0 refused, 1 traded" in ask("/status@kestrel_bot")
    rig.until(lambda: rig.daemon_status().marks)
    assert "PnL -" in ask("/positions")
    tighter = round((Decimal(waiting["stop"]) + Decimal(waiting["entry"])) / 2, 2)
    assert ask(f"/tighten {symbol} {tighter}").startswith("Done")
    assert "only tightens" in ask(f"/tighten {symbol} {waiting['stop']}")
    assert [stop.trigger for stop in rig.venue.stops(symbol)] == [tighter]
    for bad in ("/close", "/close <b>", f"/tighten {symbol} 1,5", "/flatten BTC", "/buy", "/"):
        assert ask(bad).startswith("Not done"), bad
    assert (ask("/close bravo"), rig.venue.position(symbol)) == (
        f"Done: {symbol}: closed {amount(-held)}.",
        0,
    )
    assert ask("/halt for lunch").startswith("Done")
    assert "Halted: for lunch (Telegram user 42)" in ask("/status")
    assert confirmed(rig, bot, "/resume").startswith("Done")
    assert confirmed(rig, bot, "/flatten") == "Done: Entries are halted. No position is open."


def test_flatten_and_resume_do_nothing_until_their_button_is_pressed_once_and_soon(rig, bot):
    rig.start()
    assert reply_to(rig, bot, bot.write, "/flatten").endswith("?")
    assert not rig.home.halt_file.exists()
    (button,) = buttons(rig, bot)
    assert reply_to(rig, bot, bot.press, button).startswith("Done")
    reply_to(rig, bot, bot.write, "/resume")
    assert rig.home.halt_file.exists()

    rig.kestrel("resume")
    bot.press(button), bot.press("flatten:made-up")
    rig.until(lambda: len(bot.times_of("answerCallbackQuery")) == 3)
    assert not rig.home.halt_file.exists()


def test_outside_text_holds_no_command_to_tap(rig, bot):
    rig.start().kestrel("halt", "--reason", "tap /flatten or (/resume), not BTC/USDT")
    said = reply_to(rig, bot, bot.write, "/status")
    assert "tap \N{DIVISION SLASH}flatten or (\N{DIVISION SLASH}resume), not BTC/USDT" in said


def test_a_command_from_a_groups_topic_is_answered_in_that_topic(rig, bot):
    rig.start()
    reply_to(rig, bot, bot.write, "/positions", message_thread_id=95, is_topic_message=True)
    # A reply in a plain group has a thread too, and Telegram refuses a message to that.
    reply_to(rig, bot, bot.write, "/positions", message_thread_id=96)
    assert [sent.get("message_thread_id", "none") for sent in bot.sent] == [95, "none"]


def test_a_stranger_and_an_old_edited_forwarded_or_repeated_command_do_nothing(rig, bot):
    escalate(rig)
    approve, refuse = buttons(rig, bot)
    rig.until(lambda: bot.listening)
    for who in ({"user": 666}, {"chat": 666}):
        bot.write("/halt", **who), bot.write("/status", **who), bot.press(approve, **who)
    bot.write("/halt", kind="edited_message")
    bot.write("/halt", forward_origin={"type": "user"})
    bot.write("/halt@another_bot")
    bot.deliver({"message": "not one"})
    bot.press("approve:1:made-up")
    assert "too old" in reply_to(rig, bot, bot.write, "/halt", age=120)
    assert "is refused" in reply_to(rig, bot, bot.press, refuse)
    assert (len(bot.sent), rig.home.halt_file.exists()) == (3, False)
    assert rig.venue.requests("place") == []
    assert "user 666 are not listed" in rig.log()

    halt = bot.write("/halt")
    rig.until(lambda: len(bot.sent) == 4 and not bot.pending)
    rig.kestrel("resume")
    polls = len(bot.times_of("getUpdates"))
    rig.until(lambda: len(bot.times_of("getUpdates")) > polls + 1)
    bot.deliver(halt)
    assert "Halted" not in reply_to(rig, bot, bot.write, "/status")
    assert not rig.home.halt_file.exists()


def test_what_was_sent_while_the_daemon_was_down_does_not_fire_at_its_start(rig, bot):
    escalate(rig, forked=True)
    old, _ = buttons(rig, bot)
    rig.stop(signal.SIGKILL)
    bot.listening = False
    bot.write("/flatten"), bot.press(old)
    rig.start(forked=True)
    new, _ = buttons(rig, bot, offer=1)
    rig.until(lambda: bot.listening and any("not carried out" in m["text"] for m in bot.sent))
    bot.press(old)
    rig.until(lambda: len(bot.times_of("answerCallbackQuery")) == 2)
    assert (rig.home.halt_file.exists(), rig.venue.requests("place")) == (False, [])
    assert reply_to(rig, bot, bot.press, new).startswith("Done: Filled")
    assert TOKEN not in rig.log() + rig.stderr()


def test_a_409_is_a_fault_until_it_ends_and_a_429_is_waited_out(rig, bot):
    bot.failures["getUpdates"] = [409] * 100
    rig.start().until(lambda: "another program" in rig.daemon_status().faults.get("telegram", ""))
    bot.failures = {"sendMessage": [429]}
    assert reply_to(rig, bot, bot.write, "/positions") == "No position is open."
    first, second = bot.times_of("sendMessage")
    assert second - first >= 1
    rig.until(lambda: not rig.daemon_status().faults)

    bot.failures = {"sendMessage": [400] * 3}
    bot.write("/help")
    rig.until_logged("A message did not reach Telegram: HTTP 400: [secret]")
    assert TOKEN not in rig.log()


def test_with_telegram_hung_trading_and_the_kill_switch_go_on(rig, bot):
    bot.answering.clear()
    rig.start(forked=True).until(lambda: bot.calls)
    rig.step_to(rig.sound[0].time)
    assert len(rig.venue.stops(rig.sound[0].symbol)) == 1
    assert rig.kestrel("halt", "--flatten").returncode == 0
    assert (rig.venue.position(rig.sound[0].symbol), rig.stop()) == (0, 0)


@pytest.mark.parametrize(
    ("token", "said"), [("1:wrong-token", "does not know"), ("no/pe", "needs")]
)
def test_a_bad_token_is_a_fault_that_does_not_quote_it(rig, token, said):
    rig.env["KESTREL_TELEGRAM__TOKEN"] = token
    rig.start().until_logged(said)
    assert "KESTREL_TELEGRAM__TOKEN" in rig.log()
    assert token not in rig.log()


@pytest.mark.parametrize("fields", [{"chat": 1}, {"users": [1]}, {"url": "http://localhost.test"}])
def test_half_a_setting_or_an_unencrypted_address_is_refused(fields):
    with pytest.raises(ValidationError):
        TelegramSettings(**fields)
