"""A metric gets what training would give it, and the signature covers all that it gets."""

from dataclasses import replace
from pathlib import Path

import pytest

from storyctl.api import CombinedReward, Metric, Options, Photo, Reward, RewardOptions, Story
from storyctl.rewards import Examples
from storyctl.storage.predictions import Predictions, StoredStory

PLUGIN = f"""
from storyctl.api import PluginSpec, hookimpl

@hookimpl
def storyctl_rewards():
    return [
        PluginSpec("echo", "A toy", "{__name__}:Echo"),
        PluginSpec("bytes", "A toy", "{__name__}:Bytes"),
        PluginSpec("listed", "A toy", "{__name__}:Listed"),
        PluginSpec("both", "A toy", "{__name__}:Both"),
    ]

@hookimpl
def storyctl_metrics():
    return [
        PluginSpec("letters", "A toy", "{__name__}:Letters"),
        PluginSpec("capitals", "A toy", "{__name__}:Capitals"),
    ]
"""
DESCRIPTIONS = {"a": "kite sky", "b": "red kite tree", "c": "soup", "d": "two bowls"}
HUMANS = [
    Story(id=name, album=name, sentences=sentences, photos=tuple(map(Photo, photos)))
    for name, photos, sentences in (
        ("park", "ab", ("Our kite rose .", "It hit a tree .")),
        ("lunch", "cd", ("We made soup .", "We ate it all .")),
    )
]


class Echo(Reward):
    """The number of a sentence's words that are in its photo's description."""

    def values(self, examples, stories):
        return [
            len(set(text.split()) & set((photo.description or "").split()))
            for example, story in zip(examples, stories, strict=True)
            for text, photo in zip(story, example.photos, strict=True)
        ]


class Bytes(Reward):
    """The size of each sentence's photo. It does not declare that it opens them."""

    def values(self, examples, stories):
        return [p.path.stat().st_size if p.path else 0 for e in examples for p in e.shown]


class ListedOptions(RewardOptions):
    words: Path | None = None


class Listed(Reward):
    Options = ListedOptions

    def values(self, examples, stories):
        words = set(self.options.words.read_text().split())
        return [len(words & set(text.split())) for story in stories for text in story]


class Both(CombinedReward):
    parts = ("listed", "expressiveness")


class Letters(Metric):
    """The length of the first photo's description, on the side of the references."""

    def statistics(self, corpus):
        photos = (corpus.located(item.references[0].story.photos[0]) for item in corpus.items)
        return [len(photo.description or "") for photo in photos]


class CapitalsOptions(Options):
    table: Path | None = None


class Capitals(Metric):
    Options = CapitalsOptions

    def statistics(self, corpus):
        return [sum(map(str.isupper, item.references[0].story.text)) for item in corpus.items]


def described(story, texts):
    return replace(story, photos=tuple(replace(p, description=texts[p.id]) for p in story.photos))


def save(name, texts=None, references=HUMANS, **source):
    stories = [
        StoredStory.of(described(s, texts) if texts else s, described=bool(texts)) for s in HUMANS
    ]
    stored = list(map(StoredStory.of, references))
    Predictions(stories=stories, references=stored, source=source).write(Path(name))
    return name


def dataset(write, name, texts):
    lines = [
        {
            "id": story.id,
            "album": story.album,
            "photos": story.photo_ids,
            "sentences": story.sentences,
            "descriptions": [texts[photo] for photo in story.photo_ids],
        }
        for story in HUMANS
    ]
    return write(name, lines)


@pytest.fixture
def run(storyctl, write):
    plugin = write("toys.py", PLUGIN)

    def scored(file, metric, *flags):
        found = storyctl("--plugin", plugin, "score", file, "--metric", metric, *flags, "--json")
        return list(found.json["scores"].values())[-1], found.json["signature"]

    return scored


def test_a_reward_scores_a_file_as_it_would_in_training(run):
    stories = [described(story, DESCRIPTIONS) for story in HUMANS]
    examples = list(map(Examples(stories).for_photos, stories))
    values = Echo().values(examples, [story.sentences for story in stories])
    assert values == [1, 1, 1, 0]
    assert run(save("p.json", DESCRIPTIONS), "echo")[0] == 75
    assert run("p.json", "letters")[0] == 600


@pytest.mark.parametrize("metric", ["echo", "letters"])
def test_descriptions_count_alike_wherever_they_come_from(run, write, metric):
    own = run(save("own.json", DESCRIPTIONS), metric)
    data = dataset(write, "set.jsonl", DESCRIPTIONS)
    assert run(save("bare.json"), metric, "--data", data) == own
    assert run("bare.json", metric, "--references", data) == own
    assert run(save("made.json", data=str(data)), metric) == own
    score, signature = run("bare.json", metric)
    assert score == 0 and "descriptions:" in own[1] and "descriptions:" not in signature


def test_the_files_own_descriptions_beat_the_datasets(run, write):
    data = dataset(write, "set.jsonl", dict.fromkeys(DESCRIPTIONS, "fog"))
    own = run(save("own.json", DESCRIPTIONS), "echo")
    assert run("own.json", "echo", "--data", data) == own
    assert run("own.json", "echo", "--references", data)[0] == own[0]
    score, signature = run(save("bare.json"), "echo", "--data", data)
    assert score == 0 and signature != own[1]


def test_a_comparison_signs_every_systems_descriptions(storyctl, write):
    def signature(second):
        files = save("a.json", DESCRIPTIONS), save("b.json", second)
        flags = "--metric", "echo", "--resamples", 100, "--json"
        plugin = write("toys.py", PLUGIN)
        return storyctl("--plugin", plugin, "compare", *files, *flags).json["signature"]

    assert signature(DESCRIPTIONS) != signature(DESCRIPTIONS | {"d": "one bowl"})


@pytest.mark.parametrize("metric", ["default", "diagnostics", "reward:cider", "expressiveness"])
def test_what_a_metric_does_not_read_is_not_signed(run, metric):
    assert run(save("a.json", DESCRIPTIONS), metric) == run(save("b.json"), metric)


def test_photos_are_found_and_signed_by_their_content(run, write):
    for folder, content in (("one", b"xx"), ("copy", b"xx"), ("other", b"xxxx")):
        for photo in DESCRIPTIONS:
            write(f"{folder}/{photo}.jpg", content)
    one, copy, other = (run(save("p.json"), "bytes", "--data", f) for f in ("one", "copy", "other"))
    assert one == copy and (one[0], other[0]) == (200, 400) and one[1] != other[1]


def test_references_are_signed_as_written_where_they_are_read_so(run):
    lower = [replace(s, sentences=tuple(map(str.lower, s.sentences))) for s in HUMANS]
    files = save("cased.json"), save("lower.json", references=lower)
    assert run(files[0], "rouge-l") == run(files[1], "rouge-l")
    (one, first), (other, second) = (run(file, "capitals") for file in files)
    assert one != other and first != second


def test_a_reward_signs_where_the_references_sentences_end(run):
    words = [story.text.split() for story in HUMANS]
    recut = [
        replace(story, sentences=(" ".join(own[:2]), " ".join(own[2:])))
        for story, own in zip(HUMANS, words, strict=True)
    ]
    files = save("a.json"), save("b.json", references=recut)
    (one, first), (other, second) = (run(file, "reward:bleu") for file in files)
    assert one != other and first != second


def test_stated_photos_are_signed(run, write, albums):
    def stated(number):
        rows = [{"album_id": s.album, "photos": s.photo_ids} for s in albums.humans[number::3]]
        flags = "--references", write("r.jsonl", albums.lines), "--protocol", "vist-album"
        file, told = write("p.json", albums.predictions), write("told.json", rows)
        return run(file, "reward:bleu", *flags, "--photos-from", told)

    (one, first), (other, second) = stated(0), stated(2)
    assert one != other and first != second


@pytest.mark.parametrize(
    ("metric", "setting"),
    [("listed", "listed.words"), ("both", "listed.words"), ("capitals", "capitals.table")],
)
def test_a_file_among_the_options_is_signed_by_its_content(run, write, metric, setting):
    def signature(name, content):
        return run(save("p.json"), metric, "--set", f"metric.{setting}={write(name, content)}")[1]

    first = signature("words.txt", "kite")
    assert signature("moved/words.txt", "kite") == first != signature("words.txt", "soup")


@pytest.mark.slow
def test_word_vectors_are_signed_whole(run, write):
    def signature(number):
        filler = [f"word{n} 0.5 0.5\n" for n in range(8000)]
        filler[2000] = f"kite {number} 1\n"
        setting = f"metric.wmd.vectors={write('vectors.txt', ''.join(filler))}"
        return run(save("p.json"), "wmd", "--set", setting)[1]

    assert signature(1) != signature(2)


def test_stock_sentences_signs_the_albums_that_it_tells_apart(run):
    together = [replace(story, album="day") for story in HUMANS]
    flags = "stock-sentences", "--protocol", "vist-sequence"
    assert "albums:2" in run(save("a.json"), *flags)[1]
    assert "albums:1" in run(save("b.json", references=together), *flags)[1]


def test_a_description_too_few_is_refused(storyctl, refusal):
    story = StoredStory(id="1", photos=["a", "b"], descriptions=["a kite"], sentences=["A.", "B."])
    Predictions(stories=[story], references=[story]).write(Path("p.json"))
    assert "2 photos and 1 description" in refusal(storyctl("score", "p.json"))
