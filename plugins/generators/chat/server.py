"""The connection to a chat server: its key, proxy and retries, and the API that it speaks."""

import asyncio
import ipaddress
import os
import re
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeVar
from urllib.parse import SplitResult, urlsplit
from urllib.request import getproxies, proxy_bypass

import httpx2
import openai
from anyio.from_thread import start_blocking_portal

from storyctl.api import StoryctlError, name_some, note, warn
from storyctl.errors import first_line
from storyctl_plugins.generators.chat.answers import REFUSED, Reply

Result = TypeVar("Result")

UNREACHABLE = "the server could not be reached"

_OPENAI = "https://api.openai.com"
# The client adds an organisation, a project and further headers from the environment.
_PLAIN_HEADERS = {"host", "accept", "accept-encoding", "content-type", "content-length"}
_OVERFLOW = re.compile(
    r"context[ _](?:size|length|window)|maximum (?:model|context)", re.IGNORECASE
)
_SCHEMA_WORDS = r"response.format|json.schema|structured.output"
_OLLAMA_OPTIONS = (
    *("temperature", "top_k", "top_p", "min_p", "seed", "stop"),
    *("repeat_penalty", "presence_penalty", "frequency_penalty"),
)
# Ollama counts this much for a photo, and gives a model this context unless it is told otherwise.
_OLLAMA_PHOTO_TOKENS, _OLLAMA_CONTEXT = 768, 4096


class Server:
    """One endpoint. `models` holds the names in its replies, and `refused` the fields it refused.

    OpenAI's key goes only to OpenAI's own address or to `OPENAI_BASE_URL`. Any other server gets a
    key only from `key_variable`.
    """

    def __init__(
        self,
        endpoint: str,
        *,
        key_variable: str | None,
        timeout: float | None,
        retries: int,
        at_once: int,
    ) -> None:
        self.endpoint, self._url = endpoint, _checked(endpoint)
        self._retries, self._at_once = retries, at_once
        own = (_OPENAI, os.environ.get("OPENAI_BASE_URL", ""))
        self._is_openais = any(_same_server(self._url, address) for address in own)
        self._key_variable = key_variable or ("OPENAI_API_KEY" if self._is_openais else None)
        self._key = os.environ.get(self._key_variable or "", "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise StoryctlError(
                f"{self._key_variable} holds characters that no key has.", hint="Set it again."
            )
        self._is_near = _is_this_machine(str(self._url.hostname))
        # A server on this machine may have only a CPU, and take its queue one at a time.
        self._timeout = timeout or (1800 if self._is_near else 120)
        self._proxy = None if self._is_near else _proxy_for(self._url)
        self._dialect: OpenAiApi | Ollama = OpenAiApi()
        self._announced: set[str] = set()
        self.models: set[str] = set()
        self.refused: set[str] = set()

    def open(self, what: str, model: str) -> None:
        """Say where `what` will go, and find out which API the server is best asked through."""
        where = "on this machine" if self._is_near else "which is another machine"
        if self._proxy:
            where += f", through the proxy {urlsplit(self._proxy).netloc.rpartition('@')[2]}"
        note(f"Sending {what} to {self.endpoint}, {where}, for {model}.")
        if self._key and not self._is_near and self._url.scheme == "http":
            warn(f"The key in {self._key_variable} is sent without encryption.")
        root = self.endpoint.rstrip("/").removesuffix("/v1")
        if root not in (_OPENAI, self.endpoint.rstrip("/")):
            [found] = self.each(self._get_or_none, [f"{root}/api/version"])
            if isinstance(found, dict) and found.keys() == {"version"}:
                self._dialect = Ollama(root)

    def only_model(self) -> str:
        """The name of the one model that the server lists."""
        try:
            [listed] = self.each(self._get, ["models"])
            names = [str(model["id"]) for model in listed["data"] or ()]
        except openai.APIStatusError as error:
            raise self._refusal(error) from None
        except (openai.APIError, KeyError, TypeError, ValueError):
            raise StoryctlError(
                f"{self.endpoint} gave no list of models.",
                hint="Check the URL and that the server runs, and name the model with --model.",
            ) from None
        if len(names) != 1:
            raise StoryctlError(
                f"{self.endpoint} serves {name_some(names) or 'no model that it lists'}.",
                hint="Name one with --model.",
            )
        note(f"Model: {names[0]}, the only one that the server has.")
        return names[0]

    def each(self, work: Callable[[Any], Awaitable[Result]], items: Sequence[Any]) -> list[Result]:
        """Do `work` for each item, several at once. An error or Ctrl-C ends all of them at once."""

        async def limited(item: Any, limit: asyncio.Semaphore) -> Result:
            async with limit:
                return await work(item)

        async def everything() -> list[Result]:
            limit = asyncio.Semaphore(self._at_once)
            async with self._new_client() as self._client:
                try:
                    async with asyncio.TaskGroup() as group:
                        tasks = [group.create_task(limited(item, limit)) for item in items]
                except ExceptionGroup as errors:
                    raise errors.exceptions[0] from None
            return [task.result() for task in tasks]

        # The loop gets a thread of its own, since a notebook's thread already runs one.
        with start_blocking_portal() as portal:
            return portal.call(everything)

    async def complete(self, body: Mapping[str, Any], optional: Collection[str]) -> Reply:
        """Send one chat request, from within `each`.

        If the server names some `optional` fields in a refusal, it is asked again without them.
        """
        refused = set(self.refused)
        while True:
            fields = {name: value for name, value in body.items() if name not in refused}
            if "max_tokens" in refused & body.keys() and "max_completion_tokens" not in refused:
                fields.setdefault("max_completion_tokens", body["max_tokens"])
            try:
                path, sent = self._dialect.request(fields)
                response = await self._client.post(path, body=sent, cast_to=httpx2.Response)
                reply = self._dialect.reply(response.json(), fields)
            except openai.APITimeoutError:
                return _failed(
                    f"the server did not answer in {self._timeout:g} s (raise generator.timeout, "
                    "or lower generator.concurrency)"
                )
            except openai.APIConnectionError:
                return _failed(UNREACHABLE)
            except openai.APIStatusError as error:
                if error.status_code in (401, 403, 404):
                    raise self._refusal(error) from None
                if named := _fields_named(error, fields.keys() & optional):
                    refused |= named
                    continue
                return self._failure(error)
            except (AttributeError, LookupError, TypeError, ValueError):
                return _failed("the server's answer was not a chat completion")
            # Only now is it sure that these fields were the cause.
            if new := refused - self.refused:
                note(f"The server refuses {', '.join(sorted(new))}, so that is no longer sent.")
            if "temperature" in new and body["temperature"] == 0:
                warn("This model cannot be asked greedily, so it samples as its server chooses.")
            self.refused |= refused
            self.models.add(reply.model)
            return reply

    async def _get(self, path: str, **options: Any) -> Any:
        client = self._client.with_options(**options)
        return (await client.get(path, cast_to=httpx2.Response)).json()

    async def _get_or_none(self, url: str) -> Any:
        try:
            return await self._get(url, max_retries=0)
        except (openai.APIError, ValueError):
            return None

    def _new_client(self) -> openai.AsyncOpenAI:
        # Given a transport, the client takes no proxy from the environment by itself.
        transport = httpx2.AsyncHTTPTransport(
            verify=self._certificates, proxy=self._proxy, limits=httpx2.Limits()
        )
        return openai.AsyncOpenAI(
            base_url=self.endpoint,
            # The client insists on a key. `_Connection` sends none unless there is one.
            api_key=self._key or "none",
            timeout=None,
            max_retries=self._retries,
            on_retry=self._announce,
            http_client=_Connection(transport, self._timeout, self._key, self._is_openais),
        )

    @cached_property
    def _certificates(self) -> Any:
        return httpx2.create_ssl_context()

    def _announce(self, retry: Any) -> None:
        reasons = {
            "timeout": f"did not answer in {self._timeout:g} s",
            "connection": "is not there",
        }
        what = reasons.get(retry.reason, f"answered {retry.status_code}")
        message = f"The server {what}. Trying again ({retry.next_attempt} of {retry.max_attempts})."
        # Requests that are under way together usually fail together.
        if message not in self._announced:
            self._announced.add(message)
            asyncio.get_running_loop().call_later(10, self._announced.discard, message)
            note(message)

    def _failure(self, error: openai.APIStatusError) -> Reply:
        if error.code in ("content_filter", "content_policy_violation"):
            return Reply(fault=REFUSED)
        if _OVERFLOW.search(str(error.body)):
            return _failed(
                "the prompt does not fit in the server's context (raise that with llama-server's "
                "-c, OLLAMA_CONTEXT_LENGTH or vLLM's --max-model-len, or use --pick or "
                "--mode describe)"
            )
        return _failed(f"the server answered {self._described(error)}")

    def _refusal(self, error: openai.APIStatusError) -> StoryctlError:
        key_advice = (
            f"Put a key that may use this model in the environment variable {self._key_variable}."
            if self._key_variable
            else "No key was sent, since OPENAI_API_KEY goes only to OpenAI or OPENAI_BASE_URL. "
            "Name the environment variable that holds this server's key with "
            "--set generator.key_variable=NAME (for a judge, metric.judge.key_variable)."
        )
        advice = {
            401: key_advice,
            403: key_advice,
            404: "Check --model, and that the URL ends as the server's API does, usually in /v1.",
        }
        return StoryctlError(
            f"{self.endpoint} answered {self._described(error)}.",
            hint=advice.get(error.status_code, "Name the model with --model."),
        )

    def _described(self, error: openai.APIStatusError) -> str:
        body = error.body
        said = body.get("message") or body.get("detail") if isinstance(body, Mapping) else body
        # Some servers repeat the key that they refuse.
        said = str(said or "").replace(self._key, "[the key]") if self._key else str(said or "")
        detail = f" ({first_line(Exception(said)).rstrip('.')})" if said else ""
        return f"{error.status_code}{detail}"


class OpenAiApi:
    """OpenAI's chat completions."""

    def request(self, fields: Mapping[str, Any]) -> tuple[str, Mapping[str, Any]]:
        """Where to post, and what."""
        return "chat/completions", fields

    def reply(self, answer: Mapping[str, Any], fields: Mapping[str, Any]) -> Reply:
        choice, usage = answer["choices"][0], answer.get("usage") or {}
        message = choice["message"]
        reply = _ended(
            # Reasoning comes in fields of its own, or in parts of another type than `text`.
            _text_of(message.get("content")),
            "content_filter" if message.get("refusal") else choice.get("finish_reason"),
            answer.get("model") or fields["model"],
            [usage.get("prompt_tokens"), usage.get("completion_tokens")],
        )
        if answer.get("system_fingerprint") == "fp_ollama" and _may_be_shortened(fields):
            fault = (
                "the server is Ollama behind another address, and may have dropped the start of "
                "so long a prompt (use Ollama's own address, or --mode describe)"
            )
            return reply._replace(fault=fault, is_transient=True)
        return reply


class Ollama:
    """Ollama's own chat API at `root`.

    Through OpenAI's, Ollama drops the oldest photos and turns of a long prompt without a word, and
    ignores several sampling settings. Its own can forbid the first, and takes the second.
    """

    def __init__(self, root: str) -> None:
        self._url = f"{root}/api/chat"

    def request(self, fields: Mapping[str, Any]) -> tuple[str, Mapping[str, Any]]:
        """Where to post, and what. `fields` are in OpenAI's form."""
        rest = dict(fields)
        options = {name: rest.pop(name) for name in _OLLAMA_OPTIONS if name in rest}
        if limit := rest.pop("max_completion_tokens", rest.pop("max_tokens", None)):
            options["num_predict"] = limit
        if schema := rest.pop("response_format", {}).get("json_schema"):
            rest["format"] = schema["schema"]
        if effort := rest.pop("reasoning_effort", None):
            rest["think"] = False if effort == "none" else effort
        messages = [
            {
                "role": message["role"],
                "content": _text_of(message["content"]),
                "images": [url.partition(",")[2] for url in _photos_of(message["content"])],
            }
            for message in rest["messages"]
        ]
        whole = {"stream": False, "truncate": False, "shift": False}
        options |= rest.get("options", {})
        return self._url, rest | whole | {"messages": messages, "options": options}

    def reply(self, answer: Mapping[str, Any], fields: Mapping[str, Any]) -> Reply:
        return _ended(
            _text_of(answer["message"].get("content")),
            answer.get("done_reason") if answer.get("done") else "error",
            answer.get("model") or fields["model"],
            [answer.get("prompt_eval_count"), answer.get("eval_count")],
        )


def _ended(text: str, reason: str | None, model: Any, counts: list[Any]) -> Reply:
    """A reply whose server gave `reason` for its end."""
    read, written = (int(count or 0) for count in counts)
    is_cut_off = reason in ("length", "model_length", "max_tokens")
    reply = Reply(text, is_cut_off, usage=(read, written), model=str(model), is_strict=True)
    if reason in ("content_filter", "refusal"):
        return reply._replace(fault=REFUSED)
    if is_cut_off or reason in (None, "stop", "eos", "eos_token", "end_turn", "stop_sequence"):
        return reply
    return reply._replace(fault=f"the server broke off its answer ({reason})", is_transient=True)


def _text_of(content: Any) -> str:
    if isinstance(content, list):
        return "".join(part["text"] for part in content if part["type"] == "text")
    return content if isinstance(content, str) else ""


def _photos_of(content: Any) -> list[str]:
    parts = content if isinstance(content, list) else []
    return [part["image_url"]["url"] for part in parts if part["type"] == "image_url"]


def _may_be_shortened(fields: Mapping[str, Any]) -> bool:
    contents = [message["content"] for message in fields["messages"]]
    tokens = (len(_photos_of(c)) * _OLLAMA_PHOTO_TOKENS + len(_text_of(c)) / 3 for c in contents)
    return sum(tokens) > _OLLAMA_CONTEXT


class _Connection(httpx2.AsyncClient):
    """An HTTP client that follows no redirect, and whose time-out bounds a whole request."""

    def __init__(self, transport: Any, seconds: float, key: str, is_openais: bool) -> None:
        super().__init__(transport=transport, follow_redirects=False)
        self._seconds, self._key, self._is_openais = seconds, key, is_openais

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        if not self._is_openais:
            for name in set(request.headers) - _PLAIN_HEADERS:
                del request.headers[name]
            request.headers["user-agent"] = "storyctl"
        if self._key:
            request.headers["authorization"] = f"Bearer {self._key}"
        try:
            # The library's own time-outs start anew with each byte that comes.
            async with asyncio.timeout(self._seconds):
                options["stream"] = False
                return await super().send(request, **options)
        except TimeoutError:
            raise httpx2.ReadTimeout("timed out", request=request) from None


def _failed(reason: str) -> Reply:
    return Reply(fault=reason, is_transient=True)


def _fields_named(error: openai.APIStatusError, fields: Collection[str]) -> set[str]:
    """Those of `fields` that a refusal of the request names."""
    if error.status_code not in (400, 422, 501):
        return set()
    patterns = {name: _SCHEMA_WORDS if name == "response_format" else name for name in fields}
    said = str(error.body)
    return {name for name, words in patterns.items() if re.search(rf"(?i)\b(?:{words})", said)}


def _checked(endpoint: str) -> SplitResult:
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
            hint="Write it as http://localhost:8000/v1. For a key, name the environment variable "
            "that holds it with --set generator.key_variable=NAME.",
        )
    return url


def _same_server(url: SplitResult, address: str) -> bool:
    other = urlsplit(address.strip())
    return (url.scheme, url.netloc.lower()) == (other.scheme, other.netloc.lower())


def _is_this_machine(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.rstrip(".") == "localhost"
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified


def _proxy_for(url: SplitResult) -> str | None:
    proxies = getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(url.netloc):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"
