"""A model behind a server that speaks OpenAI's chat API."""

import base64
import io
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property, partial
from tempfile import TemporaryFile
from typing import IO, Annotated, Any

from pydantic import Field

from storyctl.api import (
    BadPhotoError,
    Generation,
    Journal,
    Photo,
    Request,
    SearchOptions,
    StoryctlError,
    current_journal,
    note,
    progress,
    warn,
)
from storyctl.files.photos import open_shrunk
from storyctl.options import LISTED
from storyctl_plugins.generators.chat.answers import Reply
from storyctl_plugins.generators.chat.base import Call, ChatGenerator, Message, PromptOptions
from storyctl_plugins.generators.chat.server import UNREACHABLE, Server

_MOST_FAILURES_AT_ONCE = 8
_DECODING_THREADS = 8
# Servers fill what a request leaves out from defaults of their own, so each gets its neutral value.
_NEUTRAL: dict[str, Any] = {
    "temperature": 1,
    "top_p": 1,
    "top_k": 0,
    "min_p": 0,
    "frequency_penalty": 0,
    "presence_penalty": 0,
    # vLLM's name for it, and then that of llama.cpp and Ollama.
    "repetition_penalty": 1,
    "repeat_penalty": 1,
    # This turns llama.cpp's other samplers off, and puts these in the order of our own search.
    "samplers": ["temperature", "top_k", "top_p"],
}


class ServedOptions(PromptOptions):
    """A served model's settings."""

    endpoint: str
    """The address of a server that speaks OpenAI's chat API."""
    model: str | None = None
    """The model's name on the server. It can be left out if the server lists only one."""
    body: dict[str, Any] = Field(default_factory=dict)
    """Fields to add to each request, as in `generator.body.reasoning_effort=low`."""
    omit: Annotated[tuple[str, ...], LISTED] = ()
    """Fields to leave out of each request. Omitting `response_format` asks for plain text."""
    # These change no text, so they are neither stored nor a reason to pay for an answer again.
    key_variable: str | None = Field(None, exclude=True)
    """The environment variable that holds this server's API key."""
    concurrency: int = Field(8, ge=1, le=1024, exclude=True)
    """The number of requests that are under way at once."""
    timeout: float | None = Field(None, gt=0, exclude=True)
    """The seconds that a request may take: by default 120, or 1800 on your own machine."""
    retries: int = Field(4, ge=0, le=100, exclude=True)
    """The further tries after a rate limit, a server error or a time-out."""
    reasoning_tokens: int = Field(8192, ge=0, exclude=True)
    """The further tokens that a model gets once it has run out, as one that reasons does."""


class ServedGenerator(ChatGenerator):
    """A generator that asks a server for each turn in a JSON schema, and journals sound replies.

    A text may have four characters for each token of `search.max_length`. If the server refuses or
    ignores the schema, a plain reply counts only if it ended by itself and has just the sentences
    that were asked for.

    A server may ignore the model's name in a request, so the model is the one that its replies
    name. A kept reply is used only if it came from that model.

    Every sampling setting is sent, so that the server's defaults add nothing. A field that the
    server refuses by name is dropped, unless the user chose it. OpenAI's reasoning models refuse a
    temperature of 0, so their stories are sampled.

    A prompt that does not fit in the server's context is an error. Ollama would drop its oldest
    photos instead, so it is asked through its own API, which can forbid that.
    """

    Options = ServedOptions
    options: ServedOptions
    honours = ("method", "temperature", "top_k", "top_p", "seed", "max_length")
    keeps_replies = True

    def __init__(self, options: ServedOptions) -> None:
        super().__init__(options)
        self._server = Server(
            options.endpoint,
            key_variable=options.key_variable,
            timeout=options.timeout,
            retries=options.retries,
            at_once=options.concurrency,
        )
        self.describer = self.describing_as("openai")
        self.usual_search = {**ChatGenerator.usual_search, "batch_size": 8 * options.concurrency}
        self._photos = _Jpegs(options.photo_size)
        self._sampling: dict[str, Any] = {}
        self._reused: dict[str, Call] = {}
        self._reasons = False

    def record(self) -> dict[str, Any]:
        record, server = super().record(), self._server
        model = "+".join(sorted(server.models)) or self._requested
        left_out = {*server.refused, *self.options.omit}
        rare = {
            "requested_model": self._requested if model != self._requested else None,
            "sampling": {k: v for k, v in self._sampling.items() if k not in left_out},
            "refused_fields": sorted(server.refused),
        }
        record["options"]["model"] = model
        return record | {name: value for name, value in rare.items() if value}

    def load(self) -> None:
        what = "descriptions" if self.reads_descriptions else "photos and prompts"
        self._server.open(what, self._requested)

    @contextmanager
    def reading(self, photos: Sequence[Photo]) -> Iterator[Mapping[Photo, str]]:
        try:
            yield {} if self.reads_descriptions else self._photos.add(photos)
        finally:
            self._photos.clear()

    def generate(self, requests: Sequence[Request], search: SearchOptions) -> list[Generation]:
        models, self._reused = self._server.models, {}
        known, answers = set(models), super().generate(requests, search)
        if self._reused and not models:
            # Only a reply says which model is there now, so one call is made again.
            self._server.each(partial(self._reply, search, Journal()), [*self._reused.values()][:1])
            if not models:
                note("The server gave no answer, so the kept ones stand under their model's name.")
                models.update(self._reused)
        if stale := self._reused.keys() - models:
            note(f"The kept answers of {', '.join(sorted(stale))} are asked for again.")
            answers = super().generate(requests, search)
        if models != known and len(models) > 1:
            warn(f"The server's answers came from several models: {', '.join(sorted(models))}.")
        elif models != known and self._requested not in models:
            note(f"Model: {min(models)}, as the server names it.")
        return answers

    def replies(self, calls: Sequence[Call], search: SearchOptions) -> list[Reply]:
        replies = self._server.each(partial(self._reply, search, current_journal()), calls)
        failures = [str(reply.fault) for reply in replies if reply.is_transient]
        is_hopeless = len(failures) >= _MOST_FAILURES_AT_ONCE and not self._server.models
        if len(failures) == len(replies) and (is_hopeless or set(failures) == {UNREACHABLE}):
            hint = "Check the server, then repeat the command: it keeps what was written."
            if not self.reads_descriptions and failures[0].startswith("the server answered"):
                hint += " A model that reads only text needs --mode describe "
                hint += "--set describer.generator=captioner."
            message = f"Every request to {self.options.endpoint} failed: {failures[0]}."
            raise StoryctlError(message, hint=hint)
        return replies

    async def _reply(self, search: SearchOptions, journal: Journal, call: Call) -> Reply:
        plain, expected = self._plain_request(call, search), call.expected
        # A story's key holds what is asked, and not the form that the answer is asked for in.
        key: list[Any] = [self.options.endpoint, plain]
        if expected.is_question or "response_format" in self.options.omit:
            key.append([expected.schema(), self.options.omit])
        if kept := self._kept(journal.get(key), call):
            return kept
        reply = await self._send(plain, call, self._reasons)
        if reply.is_cut_off and self.options.reasoning_tokens and not self._reasons:
            spent, reply = reply.usage, await self._send(plain, call, True)
            reply = reply._replace(usage=(reply.usage[0] + spent[0], reply.usage[1] + spent[1]))
            self._reasons |= not (reply.is_cut_off or reply.fault)
        found = expected.read(reply)
        if not (found.fault or found.cut_short):
            journal.put(key, [reply.text, False, reply.usage, reply.model])
        return reply

    def _kept(self, entry: Sequence[Any] | None, call: Call) -> Reply | None:
        """The reply in a journal's entry, if it still counts. One without a model was plain."""
        if not entry:
            return None
        text, is_cut_off, (read, written), *named = entry
        reply = Reply(text, is_cut_off, usage=(read, written), is_strict=bool(named))
        found, models = call.expected.read(reply), self._server.models
        if is_cut_off or found.fault or not found.aligned:
            return None
        if named:
            if models and named[0] not in models:
                return None
            self._reused[named[0]] = call
        return reply

    async def _send(self, plain: Mapping[str, Any], call: Call, may_reason: bool) -> Reply:
        expected, options = call.expected, self.options
        room = expected.json_tokens + (options.reasoning_tokens if may_reason else 0)
        body = {**_NEUTRAL, **plain, "max_tokens": call.max_tokens + room}
        self._sampling = {name: body[name] for name in _NEUTRAL}
        if (schema := expected.schema()) and "response_format" not in options.omit:
            form = {"name": "answer", "strict": True, "schema": schema}
            body["response_format"] = {"type": "json_schema", "json_schema": form}
            body["messages"] = [*plain["messages"][:-1], self._message(call.in_json)]
        # A setting that the user chose is never dropped. Greedy search is only the default.
        chosen = {name for name in _NEUTRAL if body[name] not in (_NEUTRAL[name], 0)}
        optional = {*_NEUTRAL, "seed", "max_tokens", "max_completion_tokens", "response_format"}
        body = {k: v for k, v in (body | options.body).items() if k not in options.omit}
        return await self._server.complete(body, optional - chosen - options.body.keys())

    def _plain_request(self, call: Call, search: SearchOptions) -> dict[str, Any]:
        sampling = {"temperature": search.temperature, "top_p": search.top_p, "seed": call.seed}
        sampling |= {"top_k": search.top_k} if search.top_k else {}
        return {
            "model": self._requested,
            "messages": list(map(self._message, call.messages)),
            "max_tokens": call.max_tokens,
            **(sampling if search.method == "sample" else {"temperature": 0}),
            **self.options.body,
        }

    def _message(self, message: Message) -> dict[str, Any]:
        if not any(isinstance(part, Photo) for part in message.parts):
            return {"role": message.role, "content": "".join(map(str, message.parts))}
        content = [
            {"type": "image_url", "image_url": {"url": self._photos.url(part)}}
            if isinstance(part, Photo)
            else {"type": "text", "text": part}
            for part in message.parts
        ]
        return {"role": message.role, "content": content}

    @cached_property
    def _requested(self) -> str:
        return self.options.model or self._server.only_model()


class _Jpegs:
    """Photos as they are sent, each decoded once. They wait in a file, since a split has many."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._places: dict[Photo, tuple[int, int]] = {}

    def add(self, photos: Sequence[Photo]) -> dict[Photo, str]:
        """Encode these photos, and return what is wrong with the bad ones."""
        bad = {}
        file = self._file
        with (
            ThreadPoolExecutor(_DECODING_THREADS) as pool,
            progress("Reading photos", len(photos)) as task,
        ):
            for photo, found in zip(photos, pool.map(self._encoded, photos), strict=True):
                if isinstance(found, str):
                    bad[photo] = found
                else:
                    self._places[photo] = file.seek(0, io.SEEK_END), file.write(found)
                task.advance()
        return bad

    def url(self, photo: Photo) -> str:
        if photo not in self._places and (bad := self.add([photo])):
            message = f"{photo.path or photo.id} cannot be used: {bad[photo]}."
            raise StoryctlError(message, hint="Replace it.")
        start, length = self._places[photo]
        self._file.seek(start)
        return f"data:image/jpeg;base64,{self._file.read(length).decode()}"

    def clear(self) -> None:
        self._file.close()
        del self._file
        self._places.clear()

    @cached_property
    def _file(self) -> IO[bytes]:
        return TemporaryFile()

    def _encoded(self, photo: Photo) -> bytes | str:
        """A new JPEG of the pixels alone, so that the camera's place and time stay here."""
        try:
            image, file = open_shrunk(photo.path, self._size), io.BytesIO()
        except BadPhotoError as error:
            return error.message
        image.info.clear()
        image.save(file, "JPEG", quality=90)
        return base64.b64encode(file.getvalue())
