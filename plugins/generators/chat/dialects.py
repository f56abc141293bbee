"""A chat request and its reply in OpenAI's API, which most servers speak, and in Ollama's own."""

from collections.abc import Mapping
from typing import Any

from storyctl_plugins.generators.chat.answers import REFUSED, Reply

_OLLAMA_OPTIONS = (
    *("temperature", "top_k", "top_p", "min_p", "seed", "stop"),
    *("repeat_penalty", "presence_penalty", "frequency_penalty"),
)
# Ollama counts this much for a photo, and gives a model this context unless it is told otherwise.
_OLLAMA_PHOTO_TOKENS, _OLLAMA_CONTEXT = 768, 4096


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
