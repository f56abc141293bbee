"""The `search` settings."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from storyctl.errors import StoryctlError
from storyctl.options import LISTED, Options, parse_options

SELECTION_KEYS = frozenset({"samples", "rerank", "rerank_by"})
"""The settings that only `sample` acts on."""

_SAMPLING_KEYS = frozenset({"temperature", "top_k", "top_p"}) | SELECTION_KEYS
_USUAL_SAMPLES = 5
_METHOD_KEYS = _SAMPLING_KEYS | {"method", "beam"}


class SearchOptions(Options):
    """The settings of a search. Lengths count a sentence's tokens, without its end token.

    `sentences` is a paragraph's count, or where it comes from: the decoder's `stop` head or the
    `reference`, either way up to `max_sentences`. The rewards in `rerank` choose among `samples`,
    after each sentence or after the whole story. `reuse_penalty` is taken off the log-probability
    of each token that an earlier sentence has. `frequency_penalty` is taken off for each earlier
    use in the story, and `function_word_share` of it for words such as `the` and for marks.
    """

    method: Literal["beam", "greedy", "sample"] = "beam"
    beam: int = Field(5, ge=1, le=1000)
    temperature: float = Field(1.0, gt=0)
    top_k: int | None = Field(None, ge=1)
    top_p: float = Field(1.0, gt=0, le=1)
    seed: int = Field(0, ge=0)
    min_length: int = Field(5, ge=0)
    soft_length: int = Field(30, ge=0)
    max_length: int = Field(100, ge=1)
    length_penalty: float = Field(1.0, ge=0, le=10)
    block_ngrams: int = Field(0, ge=0)
    block_doubles: bool = False
    reuse_penalty: float = Field(0.0, ge=0)
    frequency_penalty: float = Field(0.0, ge=0)
    function_word_share: float = Field(0.25, ge=0, le=1)
    whole_sentences: bool = False
    distinct_sentences: bool = False
    samples: int | None = Field(None, ge=1, le=1000)
    rerank: Annotated[tuple[str, ...], LISTED] = ()
    rerank_by: Literal["sentence", "story"] = "sentence"
    sentences: int | Literal["stop", "reference"] | None = None
    max_sentences: int = Field(6, ge=1, le=1000)
    batch_size: int = Field(64, ge=1)

    @field_validator("sentences", mode="before")
    @classmethod
    def _a_count_or_its_source(cls, given: Any) -> Any:
        is_count = str(given).isdecimal() and len(str(given)) < 4 and int(given) > 0
        if not is_count and given not in (None, "stop", "reference"):
            raise ValueError("It must be stop, reference, or a number from 1 to 999")
        return given

    @property
    def width(self) -> int:
        return self.beam if self.method == "beam" else 1

    @property
    def draws(self) -> int:
        """The stories written for each input."""
        return self.samples or (_USUAL_SAMPLES if self.rerank else 1)

    def sample_names(self, name: str) -> list[str]:
        """The ids of one input's stories: `ID`, `ID/2` and so on."""
        return [name, *(f"{name}/{number}" for number in range(2, self.draws + 1))]

    @property
    def description(self) -> str:
        method = f"beam {self.beam}" if self.method == "beam" else self.method
        parts = [method]
        if self.method == "sample":
            parts = [f"sampling at temperature {self.temperature:g}", f"seed {self.seed}"]
            parts += [f"top-k {self.top_k}"] if self.top_k else []
            parts += [f"top-p {self.top_p:g}"] if self.top_p < 1 else []
        if self.rerank:
            parts += [f"the best of {self.draws} for each {self.rerank_by}"]
        parts += [f"no repeated {self.block_ngrams}-grams"] if self.block_ngrams else []
        parts += ["no word twice in a row"] if self.block_doubles else []
        return ", ".join(parts)


def search_options(
    given: Mapping[str, Any], inherited: Mapping[str, Any] | None = None
) -> SearchOptions:
    """Lay the user's settings over a run's. A temperature, top-k or top-p implies sampling."""
    values = dict(inherited or {})
    sampling = sorted(_SAMPLING_KEYS & given.keys())
    implied = "sample" if sampling else "beam" if "beam" in given else None
    method = given.get("method", implied)
    if method and method != values.get("method"):
        values = {key: value for key, value in values.items() if key not in _METHOD_KEYS}
        values["method"] = method
    options = parse_options(SearchOptions, values | dict(given), section="search")
    unused = [] if options.method == "sample" else sampling
    if "beam" in given and options.beam != options.width:
        unused = [*unused, "beam"]
    if unused:
        raise StoryctlError(
            f"search.{unused[0]} has no effect when search.method is {options.method}.",
            hint="Choose one way to search: a beam, greedy, or temperature, top-k and top-p.",
        )
    return options
