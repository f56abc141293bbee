"""A model behind a server that speaks OpenAI's chat API."""

import base64
import io
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, lru_cache, partial
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import Field

from storyctl.api import (
    Journal,
    Photo,
    SearchOptions,
    StoryctlError,
    current_journal,
    name_some,
    note,
    warn,
)
from storyctl.errors import first_line
from storyctl.files.shrunk import open_shrunk
from storyctl.options import LISTED
from storyctl_plugins.generators.chat.answers import is_refusal
from storyctl_plugins.generators.chat.base import Call, ChatGenerator, Reply
from storyctl_plugins.generators.chat.prompts import Message, PromptOptions

_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")
_MOST_FAILURES_AT_ONCE = 8
_UNREACHABLE = "the server could not be reached"
_ADVICE = {
    401: "Put the right key in the environment variable {key_variable}.",
    403: "Check that the key in {key_variable} may use this model.",
    404: "Check --model, and that the URL ends as the server's API does, usually in /v1.",
}


class ServedOptions(PromptOptions):
    """A served model's settings.

    The key is read from the environment variable that `key_variable` names. `concurrency` requests
    are under way at once. Each has `timeout` seconds, and is tried `retries` more times. `body`
    adds fields to each request, and `omit` names those to leave out.
    """

    endpoint: str
    model: str | None = None
    body: dict[str, Any] = Field(default_factory=dict)
    omit: Annotated[tuple[str, ...], LISTED] = ()
    # These change no text, so they are neither stored nor a reason to pay for an answer again.
    key_variable: str = Field("OPENAI_API_KEY", exclude=True)
    concurrency: int = Field(8, ge=1, le=1024, exclude=True)
    timeout: float = Field(120, gt=0, exclude=True)
    retries: int = Field(4, ge=0, le=100, exclude=True)


class ServedGenerator(ChatGenerator):
    """A generator that sends each turn to a server, and keeps every reply in the journal."""

    Options = ServedOptions
    options: ServedOptions
    honours = ("method", "temperature", "top_p", "seed", "max_length")

    def __init__(self, options: ServedOptions) -> None:
        super().__init__(options)
        self._host = _checked_host(options.endpoint)
        self.describer = self.describing_as("openai")
        self.usual_search = {**ChatGenerator.usual_search, "batch_size": 8 * options.concurrency}
        self._key = os.environ.get(options.key_variable, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise StoryctlError(
                f"{options.key_variable} holds characters that no key has.", hint="Set it again."
            )

    def record(self) -> dict[str, Any]:
        record = super().record()
        return record | {"options": record["options"] | {"model": self._model}}

    def load(self) -> None:
        what = "descriptions" if self.reads_descriptions else "photos and prompts"
        is_near = self._host in _THIS_MACHINE
        where = "on this machine" if is_near else "which is another machine"
        note(f"Sending {what} to {self.options.endpoint}, {where}, for {self._model}.")
        if self._key and not is_near and urlsplit(self.options.endpoint).scheme == "http":
            warn(f"The key in {self.options.key_variable} is sent without encryption.")

    def replies(self, calls: Sequence[Call], search: SearchOptions) -> list[Reply]:
        encoded = lru_cache(maxsize=256)(self._encoded)
        bodies = (partial(self._body, call, search, encoded) for call in calls)
        # The client imports this resource on first use, which threads must not race to do.
        ask = partial(self._reply, self._client.chat.completions, current_journal())
        pool = ThreadPoolExecutor(self.options.concurrency)
        try:
            replies = list(pool.map(lambda body: ask(body()), bodies))
        finally:
            # Requests that are under way are paid for, so their replies are still kept.
            pool.shutdown(cancel_futures=True)
        failures = [reply.fault for reply in replies if "the server" in (reply.fault or "")]
        is_down = set(failures) == {_UNREACHABLE} or len(failures) >= _MOST_FAILURES_AT_ONCE
        if is_down and len(failures) == len(replies):
            raise StoryctlError(
                f"Every request to {self.options.endpoint} failed: {failures[0]}.",
                hint="Check the server, then repeat the command: it keeps what was written. A "
                "model that reads only text needs --mode describe "
                "--set describer.generator=captioner.",
            )
        return replies

    def _reply(self, completions: Any, journal: Journal, body: dict[str, Any]) -> Reply:
        import openai

        key = [self.options.endpoint, body]
        if kept := journal.get(key):
            return Reply(kept[0], kept[1], usage=tuple(kept[2]))
        fields = {name: value for name, value in body.items() if name not in self.options.omit}
        try:
            answer = completions.create(
                model=fields.pop("model"), messages=fields.pop("messages"), extra_body=fields
            )
        except openai.APITimeoutError:
            return Reply(fault=f"the server did not answer in {self.options.timeout:g} s")
        except openai.APIConnectionError:
            return Reply(fault=_UNREACHABLE)
        except openai.APIStatusError as error:
            if error.status_code in _ADVICE:
                raise self._refused(error) from None
            return Reply(fault=f"the server answered {self._described(error)}")
        except ValueError:
            answer = None
        reply = _as_reply(answer)
        if reply.text.strip() and not reply.fault and not is_refusal(reply.text):
            journal.put(key, [reply.text, reply.is_cut_off, reply.usage])
        return reply

    def _body(self, call: Call, search: SearchOptions, encoded: Any) -> dict[str, Any]:
        def content(message: Message) -> Any:
            if not any(isinstance(part, Photo) for part in message.parts):
                return "".join(map(str, message.parts))
            return [
                {"type": "image_url", "image_url": {"url": encoded(part)}}
                if isinstance(part, Photo)
                else {"type": "text", "text": part}
                for part in message.parts
            ]

        sampling = {"temperature": search.temperature, "top_p": search.top_p, "seed": call.seed}
        return {
            "model": self._model,
            "messages": [{"role": m.role, "content": content(m)} for m in call.messages],
            "max_tokens": call.max_tokens,
            **(sampling if search.method == "sample" else {"temperature": 0}),
            **self.options.body,
        }

    def _encoded(self, photo: Photo) -> str:
        """A new JPEG of the pixels alone, so that the camera's place and time stay here."""
        image, file = open_shrunk(photo.path, self.options.photo_size), io.BytesIO()
        image.info.clear()
        image.save(file, "JPEG", quality=90)
        return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"

    @cached_property
    def _client(self) -> Any:
        from openai import DefaultHttpxClient, OpenAI

        return OpenAI(
            base_url=self.options.endpoint,
            # The client insists on a key, and a server without accounts ignores it.
            api_key=self._key or "none",
            timeout=self.options.timeout,
            max_retries=self.options.retries,
            # Photos go only where the user was told that they would.
            http_client=DefaultHttpxClient(follow_redirects=False),
        )

    @cached_property
    def _model(self) -> str:
        import openai

        if self.options.model:
            return self.options.model
        try:
            names = [model.id for model in self._client.models.list().data or ()]
        except openai.APIStatusError as error:
            raise self._refused(error) from None
        except (openai.APIError, AttributeError, ValueError):
            raise StoryctlError(
                f"{self.options.endpoint} gave no list of models.",
                hint="Check the URL and that the server runs, and name the model with --model.",
            ) from None
        if len(names) != 1:
            raise StoryctlError(
                f"{self.options.endpoint} serves {name_some(names) or 'no model that it lists'}.",
                hint="Name one with --model.",
            )
        note(f"Model: {names[0]}, the only one that the server has.")
        return str(names[0])

    def _refused(self, error: Any) -> StoryctlError:
        advice = _ADVICE.get(error.status_code, "Name the model with --model.")
        return StoryctlError(
            f"{self.options.endpoint} answered {self._described(error)}.",
            hint=advice.format(key_variable=self.options.key_variable),
        )

    def _described(self, error: Any) -> str:
        body = error.body
        said = (
            str(body.get("message") or body.get("detail") or "")
            if isinstance(body, Mapping)
            else ""
        )
        # Some servers repeat the key that they refuse.
        said = said.replace(self._key, "[the key]") if self._key else said
        return (
            f"{error.status_code} ({first_line(Exception(said)).rstrip('.')})"
            if said
            else str(error.status_code)
        )


def _checked_host(endpoint: str) -> str:
    try:
        url = urlsplit(endpoint)
        is_plain = (
            url.hostname and url.port != 0 and not (url.username or url.password or url.query)
        )
    except ValueError:
        is_plain = False
    # The URL is not repeated, since it may hold a secret.
    if not is_plain or url.scheme not in ("http", "https"):
        raise StoryctlError(
            "The endpoint must be a plain URL, with no key or password in it.",
            hint="Write it as http://localhost:8000/v1, and put any key in OPENAI_API_KEY.",
        )
    return str(url.hostname)


def _as_reply(answer: Any) -> Reply:
    choice: Any = next(iter(getattr(answer, "choices", None) or ()), None)
    if (message := getattr(choice, "message", None)) is None:
        return Reply(fault="the server's answer was not a chat completion")
    counts = (getattr(answer.usage, name, 0) for name in ("prompt_tokens", "completion_tokens"))
    read, written = (int(count or 0) for count in counts)
    if message.refusal or choice.finish_reason == "content_filter":
        return Reply(fault="the model refused", usage=(read, written))
    text = message.content if isinstance(message.content, str) else ""
    return Reply(text, choice.finish_reason == "length", usage=(read, written))
