"""The few calls needed of Telegram's Bot API. The token is in each URL, so no error holds one."""

import asyncio
from typing import Any

import httpx
from pydantic import AliasPath, BaseModel, Field, ValidationError

from kestrel.config.settings import TelegramSettings
from kestrel.domain.errors import KestrelError
from kestrel.domain.text import one_line, shortened

POLL_SECONDS = 25
_TIMEOUT_SECONDS = POLL_SECONDS + 10
_LONGEST_WAIT = 3600
_PROBE_SECONDS = 15
_MEANINGS = {
    401: "it does not know KESTREL_TELEGRAM__TOKEN",
    404: "it does not know KESTREL_TELEGRAM__TOKEN",
    409: "another program reads this bot, or it has a webhook. Give each daemon a bot of its own",
}


class TelegramError(KestrelError):
    pass


class Party(BaseModel):
    id: int


class Message(BaseModel):
    message_id: int
    date: int
    chat: Party
    sender: Party | None = Field(default=None, alias="from")
    text: str = ""
    forward_origin: object = None
    message_thread_id: int | None = None
    is_topic_message: bool = False

    @property
    def topic(self) -> dict[str, int]:
        """The field that sends an answer to this message's topic. A reply's thread is no topic."""
        thread = self.message_thread_id
        return {"message_thread_id": thread} if thread and self.is_topic_message else {}


class Press(BaseModel):
    """A button press. Its data can be forged."""

    id: str
    sender: Party = Field(alias="from")
    message: Message | None = None
    data: str = ""


class Update(BaseModel):
    """An edit comes under another key, and so is never read."""

    update_id: int
    message: Message | None = None
    callback_query: Press | None = None


class _Reply(BaseModel):
    ok: bool
    result: Any = None
    description: str = ""
    retry_after: float = Field(default=1, validation_alias=AliasPath("parameters", "retry_after"))


class BotApi:
    def __init__(self, client: httpx.AsyncClient, url: str, token: str) -> None:
        self._client, self._url, self._token = client, url.rstrip("/"), token

    async def call(self, method: str, **fields: object) -> Any:
        """Waits out a 429 for as long as it asks. Raises TelegramError."""
        while True:
            status, reply = await self._post(method, fields)
            if reply.ok:
                return reply.result
            if status != httpx.codes.TOO_MANY_REQUESTS:
                said = one_line(shortened(reply.description.replace(self._token, "[secret]"), 200))
                raise TelegramError(f"HTTP {status}: {_MEANINGS.get(status, said)}")
            await asyncio.sleep(min(max(1, reply.retry_after), _LONGEST_WAIT))

    async def name(self) -> str:
        me = await self.call("getMe")
        return str(me.get("username")).lower() if isinstance(me, dict) else ""

    async def updates(self, offset: int | None, wait: bool) -> list[Update]:
        """Confirms those before `offset`. One that cannot be read comes empty."""
        result = await self.call(
            "getUpdates",
            timeout=POLL_SECONDS * wait,
            allowed_updates=["message", "callback_query"],
            **{} if offset is None else {"offset": offset},
        )
        try:
            return [_update(each) for each in result]
        except (KeyError, TypeError, ValidationError):
            raise TelegramError("its reply holds no list of updates") from None

    async def _post(self, method: str, fields: dict[str, object]) -> tuple[int, _Reply]:
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                url = f"{self._url}/bot{self._token}/{method}"
                response = await self._client.post(url, json=fields)
        except (httpx.HTTPError, httpx.InvalidURL, TimeoutError) as error:
            raise TelegramError(f"it cannot be reached ({type(error).__name__})") from None
        try:
            return response.status_code, _Reply.model_validate_json(response.content)
        except ValidationError:
            return response.status_code, _Reply(ok=False, description="the reply is not Telegram's")


async def probe_telegram(settings: TelegramSettings) -> str:
    """Sends no message, and reads none, which would take it from a daemon. Raises KestrelError."""
    token, doing = settings.required_token(), "cannot be used"
    try:
        async with asyncio.timeout(_PROBE_SECONDS), httpx.AsyncClient(timeout=None) as client:
            api = BotApi(client, settings.url, token)
            name, hook = await api.name(), await api.call("getWebhookInfo")
            if isinstance(hook, dict) and hook.get("url"):
                raise TelegramError(_MEANINGS[409])
            doing = "does not show telegram.chat to the bot. Write to it from that chat first"
            await api.call("getChat", chat_id=settings.chat)
    except TimeoutError:
        raise TelegramError(f"Telegram has not answered in {_PROBE_SECONDS} s.") from None
    except TelegramError as error:
        raise TelegramError(f"Telegram {doing}: {error}.") from None
    return f"@{one_line(name)} is in chat {settings.chat}; nothing was sent"


def _update(fields: Any) -> Update:
    try:
        return Update.model_validate(fields)
    except ValidationError:
        return Update(update_id=fields["update_id"])
