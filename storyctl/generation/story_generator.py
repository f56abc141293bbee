"""Having a generator write about photo sequences. `train` and `sample` share this path."""

from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic import TypeAdapter

from storyctl import __version__
from storyctl.errors import StoryctlError, counted, name_some
from storyctl.files.journal import current_journal, digest_of, photo_keys
from storyctl.generation.generator import Generation, Generator, Request
from storyctl.generation.loading import search_record
from storyctl.generation.requests import answers_from, note_tokens
from storyctl.generation.sentence_counts import SentenceCounts
from storyctl.processes import current_group
from storyctl.records import Photo, Story, natural_key
from storyctl.reporting import note, progress, warn
from storyctl.search.settings import SearchOptions
from storyctl.storage.predictions import Predictions, StoredStory

if TYPE_CHECKING:
    from storyctl.generation.reranking import Reranker

_GENERATION = TypeAdapter(Generation)


class Answer(NamedTuple):
    """A request with the generation that was kept for it, and any rewards that chose it."""

    request: Request
    generation: Generation
    scores: Mapping[str, float] | None = None


@dataclass(frozen=True, kw_only=True)
class GeneratedStories:
    """The stories that were written, with the answers behind them by id.

    `stand_ins` maps a story's bad photos to those shown instead, or to None if all are bad.
    """

    stories: list[Story]
    stand_ins: dict[str, dict[str, str | None]]
    answers: dict[str, Answer]

    @property
    def cut_short(self) -> list[str]:
        return [name for name, answer in self.answers.items() if answer.generation.cut_short]

    @property
    def unaligned(self) -> list[str]:
        return [name for name, answer in self.answers.items() if not answer.generation.aligned]

    @property
    def faults(self) -> dict[str, str]:
        """The reason for each story that is empty because the generator failed on it."""
        return {n: a.generation.fault for n, a in self.answers.items() if a.generation.fault}


class StoryGenerator:
    """Turns photo sequences into requests for a loaded generator, and answers into predictions.

    It batches, shares the work among processes, reranks, and replaces the photos in `bad`.
    """

    def __init__(
        self,
        generator: Generator,
        search: SearchOptions,
        bad: Container[Photo],
        reranker: "Reranker | None" = None,
    ) -> None:
        self._generator, self._search, self._bad, self._reranker = generator, search, bad, reranker
        self._counts = SentenceCounts(
            search, generator.has_stop_head, generator.paragraph_sentences
        )

    def generate(self, inputs: Sequence[Story]) -> GeneratedStories:
        """One story for each distinct photo sequence, under the lowest of its ids.

        Further samples that nothing chooses among are all kept, as `ID/2`, `ID/3` and so on.
        """
        prompts = self._prompts(inputs)
        if not self._reranker:
            prompts = [replace(p, id=name) for p in prompts for name in self._sample_names(p)]
        shown = {prompt.id: self._with_good_photos(prompt.photos) for prompt in prompts}
        answers = self._answers([replace(p, photos=shown[p.id]) for p in prompts if shown[p.id]])
        stand_ins: dict[str, dict[str, str | None]] = {}
        for prompt in prompts:
            for place, photo in enumerate(prompt.photos):
                if photo in self._bad:
                    other = shown[prompt.id][place].id if shown[prompt.id] else None
                    stand_ins.setdefault(prompt.id, {})[photo.id] = other
        texts = {
            name: tuple(answer.generation.sentences)
            for name, answer in answers.items()
            if not answer.generation.fault
        }
        stories = [replace(p, sentences=texts.get(p.id, p.sentences)) for p in prompts]
        return GeneratedStories(stories=stories, stand_ins=stand_ins, answers=answers)

    def predictions(
        self,
        inputs: Sequence[Story],
        generated: GeneratedStories,
        origin: Mapping[str, Any],
        *,
        protocol: str | None = None,
    ) -> Predictions:
        """`origin` says where the photos are from. Inputs that have text become the references."""
        generator = self._generator
        if (faults := generated.faults) and len(faults) == len(generated.answers):
            name, reason = next(iter(faults.items()))
            raise StoryctlError(
                f"No story was written. The first, {name}, failed because {reason}.",
                hint="Repeat the command once that is mended.",
            )
        counted_by = "+".join(sorted(set(map(self._counts.source, inputs))))
        if counted_by != "photos":
            note(f"Sentence count: {counted_by}.")
        if self._search.sentences and "photos" in counted_by:
            warn("--sentences counts only for one photo. A story has one sentence for each photo.")
        self._warn_about(generated)
        source = {
            "storyctl": __version__,
            **({"generator": generator.name} if generator.name else {}),
            **generator.record(),
            **origin,
            "search": search_record(generator, self._search),
            "sentence_count": counted_by,
            "stand_ins": generated.stand_ins,
            "cut_short": generated.cut_short,
        }
        tokens = note_tokens(answer.generation for answer in generated.answers.values())
        rare = {"unaligned": generated.unaligned, "faults": generated.faults, "tokens": tokens}
        source |= {name: value for name, value in rare.items() if value}
        if self._reranker:
            scores = {name: answer.scores for name, answer in generated.answers.items()}
            source["reranking"] = self._reranker.record() | {"scores": scores}
        described = generator.reads_descriptions
        return Predictions(
            protocol=protocol,
            source=source,
            stories=[StoredStory.of(story, described=described) for story in generated.stories],
            references=[StoredStory.of(story) for story in inputs if story.sentences],
        )

    def _prompts(self, inputs: Sequence[Story]) -> list[Story]:
        """Stories of blank sentences, so that nothing of the human text reaches the generator."""
        first: dict[object, Story] = {}
        for story in sorted(inputs, key=lambda story: natural_key(story.id)):
            seen = story.photos if self._generator.reads_descriptions else story.photo_ids
            first.setdefault(seen, replace(story, sentences=("",) * self._counts.most(story)))
        return list(first.values())

    def _sample_names(self, prompt: Story) -> list[str]:
        return [prompt.id, *(f"{prompt.id}/{n}" for n in range(2, self._search.draws + 1))]

    def _request(self, prompt: Story, name: str | None = None) -> Request:
        return Request(
            id=name or prompt.id,
            photos=prompt.photos,
            sentences=len(prompt.sentences),
            may_stop=self._counts.source(prompt) == "stop-head",
        )

    def _answers(self, prompts: list[Story]) -> dict[str, Answer]:
        reranker, group = self._reranker, current_group()
        size = max(1, self._search.batch_size // (self._search.draws if reranker else 1))
        batches = [list(batch) for batch in group.share_batches(prompts, size)]
        answers: dict[str, Answer] = {}
        with progress("Writing stories", sum(map(len, batches))) as task:
            for batch in batches:
                answers |= {answer.request.id: answer for answer in self._kept_or_new(batch)}
                task.advance(len(batch))
        answers = {name: one for share in group.gather(answers) for name, one in share.items()}
        return {prompt.id: answers[prompt.id] for prompt in prompts}

    def _kept_or_new(self, prompts: list[Story]) -> list[Answer]:
        """The journal keeps whole batches, since batch mates can change a text's last bits."""
        journal, reranker = current_journal(), self._reranker
        requests = list(map(self._request, prompts))
        key = journal.path and [
            self._recipe,
            [[r.id, r.sentences, r.may_stop, photo_keys(r.photos)] for r in requests],
        ]
        if kept := journal.get(key):
            pairs = zip(requests, kept, strict=True)
            return [Answer(r, _GENERATION.validate_python(g), scores) for r, (g, scores) in pairs]
        found = list(self._best_of(prompts, reranker) if reranker else self._plain(prompts))
        if not any(answer.generation.fault for answer in found):
            journal.put(key, [[_GENERATION.dump_python(a.generation), a.scores] for a in found])
        return found

    @cached_property
    def _recipe(self) -> str:
        generator, reranking = self._generator, self._reranker and self._reranker.record()
        search = search_record(generator, self._search)
        return digest_of([__version__, generator.name, generator.record(), search, reranking])

    def _plain(self, prompts: list[Story]) -> Iterator[Answer]:
        requests = list(map(self._request, prompts))
        return map(Answer, requests, answers_from(self._generator, requests, self._search))

    def _best_of(self, prompts: list[Story], reranker: "Reranker") -> Iterator[Answer]:
        generator, search, draws = self._generator, self._search, self._search.draws
        requests = [self._request(p, name) for p in prompts for name in self._sample_names(p)]

        def winners(places: Sequence[int], texts: Sequence[tuple[str, ...]]) -> list[int]:
            return reranker.winners([prompts[place // draws] for place in places], texts)

        if search.rerank_by == "sentence":
            best = answers_from(generator, requests, search, winners)[::draws]
        else:
            found = answers_from(generator, requests, search)
            chosen = winners(range(len(found)), list(map(_rewardable, requests, found)))
            best = [
                _best_of_group(found[chosen[start]], found[start : start + draws])
                for start in range(0, len(found), draws)
            ]
        scores = reranker.scores(prompts, list(map(_rewardable, requests[::draws], best)))
        return map(Answer, requests[::draws], best, scores)

    def _with_good_photos(self, photos: tuple[Photo, ...]) -> tuple[Photo, ...]:
        good = [place for place, photo in enumerate(photos) if photo not in self._bad]
        if len(good) in (0, len(photos)):
            return photos if good else ()
        nearest = (min(good, key=lambda other: abs(other - place)) for place in range(len(photos)))
        return tuple(photos[place] for place in nearest)

    def _warn_about(self, generated: GeneratedStories) -> None:
        if names := generated.cut_short:
            warn(
                f"Sentences were stopped at the limit of {self._search.max_length} tokens "
                f"(search.max_length) in {counted(len(names), 'story')}: {name_some(names)}."
            )
        if names := generated.unaligned:
            warn(
                f"The text of {counted(len(names), 'story')} is unaligned, since it does not have "
                f"the sentences that were asked for: {name_some(names)}."
            )
        by_reason = defaultdict(list)
        for name, reason in generated.faults.items():
            by_reason[reason].append(name)
        for reason, names in by_reason.items():
            warn(f"Left empty, because {reason}: {name_some(names)}.")
        blank = [name for name, photos in generated.stand_ins.items() if None in photos.values()]
        if names := [name for name in generated.stand_ins if name not in blank]:
            warn(
                "The nearest good photo stood in for a bad one in "
                f"{counted(len(names), 'story')}: {name_some(names)}."
            )
        if blank:
            warn(f"Left empty, for want of any good photo: {name_some(blank)}.")


def _rewardable(request: Request, answer: Generation) -> tuple[str, ...]:
    """Rewards need a sentence for each photo, whatever the generator gave."""
    if answer.aligned and not answer.fault:
        return answer.sentences
    texts, last = [*answer.sentences, *[""] * request.sentences], request.sentences - 1
    return (*texts[:last], " ".join(texts[last:]).strip())


def _best_of_group(best: Generation, group: Sequence[Generation]) -> Generation:
    """A sample that failed never wins, and the one that does carries the cost of them all."""
    sound = next((answer for answer in (best, *group) if not answer.fault), best)
    read, written = map(sum, zip(*(answer.usage for answer in group), strict=True))
    return replace(sound, usage=(read, written))
