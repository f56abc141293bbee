"""What would mislead is counted beside the scores: markup, erased text, failures, lost photos."""

from dataclasses import replace
from pathlib import Path

import pytest

from storyctl.api import Metric, Reward, score
from storyctl.storage.predictions import Predictions, StoredStory
from storyctl.text.markup import without_markup

QUICK = "--metric", "bleu,rouge-l"
PLUGIN = f"""
from storyctl.api import PluginSpec, hookimpl

@hookimpl
def storyctl_rewards():
    return [PluginSpec("copied", "A toy", "{__name__}:Copied")]

@hookimpl
def storyctl_metrics():
    return [PluginSpec("seen", "A toy", "{__name__}:Seen")]
"""


class Copied(Reward):
    """The share of a sentence's words that people wrote in its place, split at spaces."""

    def values(self, examples, stories):
        return [
            len(set(text.split()) & set(" ".join(own).split())) / len(text.split())
            for example, story in zip(examples, stories, strict=True)
            for text, own in zip(story, example.own, strict=True)
        ]


class Seen(Metric):
    """1 for a story whose first photo's id has a 1 before its last digit."""

    def statistics(self, corpus):
        corpus.require_photos()
        return [item.prediction.story.photo_ids[0][-2] == "1" for item in corpus.items]


def counts(result):
    return {finding["kind"]: finding["count"] for finding in result["checks"]}


@pytest.mark.parametrize(
    "form",
    [
        "<think>\nThey want a story. I see a dog.\n</think>\n\n{}<|im_end|>",
        "<start> {} <end>",
        "<s>{}</s><pad><pad>",
        "startseq {} endseq",
        "[CLS] {} [SEP]",
        "## Our Day\n\n{}",
        "**Title: Our Day**\n\n1. **{}**",
        "Here is a short story:\n\n- *{}*",
        "The user wants a story. I see a dog.\n</think>\n\n{}",
        "{} <think>Was that good? I hope so.</think>",
        "<thinking>A dog. <reflection>Or a cat?</reflection> A dog.</thinking><answer>{}</answer>",
        "<|channel|>analysis<|message|>A dog.<|end|><|start|>assistant<|channel|>final"
        "<|message|>{}<|return|>",
        "analysisWe need a story.assistantfinal{}",
        "<|begin_of_thought|>A dog.<|end_of_thought|><|begin_of_solution|>{}<|end_of_solution|>",
        "[THINK]A dog.[/THINK]{}",
        "◁think▷A dog.◁/think▷{}",
        "Thinking...\nA dog.\n...done thinking.\n\n{}",
        "[INST] Reason inside <think> marks. [/INST] {}<0x0A>",
        "Our Day\n=======\n\n![a dog](dog.jpg)\n\n[{}](photos/1.jpg)",
        "```text\n~~{}~~\n```",
        "`{}`",
    ],
)
def test_markup_comes_out_by_default(scored, albums, form):
    marked = {name: form.format(text) for name, text in albums.predictions.items()}
    cleaned, plain = scored(marked, *QUICK).json, scored(albums.predictions, *QUICK).json
    assert cleaned["scores"] == plain["scores"] and counts(cleaned) == {"cleaned": 6}
    assert "clean" not in plain["signature"]
    assert cleaned["signature"] == plain["signature"].replace("|storyctl", "|clean:2|storyctl")


@pytest.mark.parametrize("flag", ["--no-clean", "--verbatim"])
def test_text_can_be_scored_as_it_stands(scored, albums, flag):
    marked = {name: f"<think> Hm. </think> {text}" for name, text in albums.predictions.items()}
    kept, plain = scored(marked, *QUICK, flag), scored(albums.predictions, *QUICK, flag).json
    assert counts(kept.json) == {"markup": 6} and "--clean" in kept.stderr
    assert kept.json["scores"] != plain["scores"] and "clean" not in kept.json["signature"]
    assert scored(marked, *QUICK, flag, "--clean").json["scores"] == plain["scores"]


def test_references_are_checked_and_cleaned_too(scored, albums):
    marked = {n: [f"<bos> {t} <eos>" for t in texts] for n, texts in albums.references.items()}
    flags = *QUICK, "--protocol", "vist-album", "--no-clean"
    assert counts(scored(albums.predictions, *flags, references=marked).json) == {"markup": 18}
    cleaned = score(albums.predictions, references=marked, metrics=["bleu", "rouge-l"])
    assert cleaned.scores == scored(albums.predictions, *QUICK).json["scores"]


def test_ciders_frequencies_are_counted_in_cleaned_text(scored, albums, write):
    def cider(form):
        texts = {n: [form.format(t) for t in own] for n, own in albums.references.items()}
        setting = f"metric.cider.frequencies={write('many.json', texts)}"
        return scored(albums.predictions, "--metric", "cider", "--set", setting).json

    assert cider("<think>the dog was great</think> {}") == cider("{}")


def test_stated_photos_find_a_story_by_its_cleaned_text(scored, albums, write):
    marked = {name: f"<think>Hm.</think> {text}" for name, text in albums.predictions.items()}
    rows = [
        {"album_id": s.album, "photos": s.photo_ids, "text": marked[s.album]}
        for s in albums.humans[2::3]
    ]
    flags = "--protocol", "vist-sequence", "--subset", "--photos-from", write("told.json", rows)
    found = scored(marked, *QUICK, *flags, references=write("refs.jsonl", albums.lines))
    assert sorted(found.json["per_item"]) == [f"{album}03" for album in range(1, 7)]


@pytest.mark.parametrize(
    ("sentences", "left"),
    [
        (["<think>A dog.", "Or two.</think> We ran.", "We sat."], ("", "We ran.", "We sat.")),
        (["A dog.", "Or two.</think> We ran.", "We sat."], ("", "We ran.", "We sat.")),
        (["A dog.</think> We ran.", "A cat.</think> We sat."], ("We ran.", "We sat.")),
        (["<think>A dog.</think> We ran. <think>A cat.</think> We sat."], ("We ran. We sat.",)),
        (["We ran.", "<think>Now a cat.", "Or maybe"], ("We ran.", "", "")),
        (["We ran.", "ASSISTANT: We sat."], ("We ran.", "We sat.")),
        (["we ran .", "# blessed to be here ."], ("we ran .", "blessed to be here .")),
    ],
)
def test_reasoning_goes_across_sentences_and_the_story_stays(sentences, left):
    assert without_markup(sentences) == left


@pytest.mark.parametrize(
    "text",
    [
        "[male] met <unk> at 5:30 .",
        "3 dogs ran. 2 * 3 is 6.",
        "We are #1 <3",
        "a snake_case_name",
        "she said `` hi '' and ` bye ' and ` no ' .",
        "[female](mom) had <num> kids, ~5 of them.",
        "I think we had fun.\nThe analysis can wait.",
    ],
)
def test_prose_is_no_markup(text):
    assert without_markup([text]) == (text,)


def test_erased_text_is_refused_or_counted(scored, albums, refusal):
    greek = {"1": "Πήγαμε στη θάλασσα.", "2": "Η γάτα κοιμάται."}
    flags = *QUICK, "--protocol", "vist-sequence"
    assert "erased the text of 2 of 2" in refusal(scored(greek, *flags, references=greek))
    assert counts(scored(albums.predictions | {"1": greek["1"]}, *flags).json) == {"erased": 1}
    kept = scored(greek, *QUICK, "--protocol", "vist-album", references=greek).json
    assert kept["checks"] == []


def test_text_without_spaces_is_counted(scored, albums):
    outcome = scored(albums.predictions | {"1": "我们去了海边玩得很开心。"}, *QUICK)
    assert counts(outcome.json) == {"unspaced": 1} and "without spaces" in outcome.stderr


def stored(albums, path, **source):
    stories = [
        StoredStory(id=f"{album}01", album=album, sentences=[text])
        for album, text in albums.predictions.items()
    ]
    references = list(map(StoredStory.of, albums.humans))
    Predictions(stories=stories, references=references, source=source).write(Path(path))
    return path


@pytest.mark.parametrize("command", ["score", "compare"])
def test_failed_cut_off_and_unaligned_stories_are_counted(storyctl, albums, command):
    recorded = {"faults": {"101": "it refused"}, "cut_short": ["201", "301"], "unaligned": ["401"]}
    files = [stored(albums, "sound.json")] * (command == "compare")
    files.append(stored(albums, "chat.json", **recorded))
    outcome = storyctl(command, *files, *QUICK, "--json")
    assert counts(outcome.json) == {"failed": 1, "cut-short": 2, "unaligned": 1}
    assert "Warning: chat.json has 2 stories stopped at the length limit" in outcome.stderr
    shown = " ".join(storyctl(command, *files, *QUICK).stdout.split())
    assert "chat.json: 1 refused or failed, 2 stopped at the length limit, 1 unaligned" in shown


def test_each_sample_has_its_own_scores(albums):
    firsts = albums.humans[::3]
    others = [replace(s, id=f"{s.id}/2", sentences=("zebra",) * 3) for s in firsts]
    result = score([*firsts, *others], references=albums.humans, metrics=["rouge-l"])
    assert result.scores == {"rouge-l": 100}
    expected = {f"{n}{end}": value for n in "123456" for end, value in (("", 100), ("/2", 0))}
    assert {name: item["rouge-l"] for name, item in result.per_item.items()} == expected


@pytest.fixture
def with_toys(storyctl, write):
    return lambda *flags: storyctl("--plugin", write("toys.py", PLUGIN), "score", *flags, "--json")


def test_a_plugins_reward_sees_both_sides_in_vists_tokens(with_toys, write):
    files = [write(f"{n}.json", {"1": t}) for n, t in enumerate(("We met him.", "we met him ."))]
    flags = "--metric", "copied", "--protocol", "vist-album"
    for one, other in (files, files[::-1]):
        assert with_toys(one, "--references", other, *flags).json["scores"] == {"copied": 100}


def test_an_albums_photos_are_never_guessed_and_can_be_stated(with_toys, write, albums, refusal):
    humans = write("r.jsonl", albums.lines)
    flags = write("p.json", albums.predictions), "--references", humans, "--metric", "seen"
    assert "--photos-from" in refusal(with_toys(*flags))
    # Each album's last story is about its second sequence.
    rows = "".join(f"{s.album},{' '.join(s.photo_ids)}\n" for s in albums.humans[2::3])
    stated = write("photos.csv", f"album_id,photos\n{rows}")
    assert with_toys(*flags, "--photos-from", stated).json["scores"] == {"seen": 100}
