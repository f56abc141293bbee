import json
import shutil
import socket
import time

import pytest

from storyctl.api import StoryctlError
from storyctl_plugins.rewards.nouns import Nouns
from storyctl_plugins.rewards.taggers import PatternTagger, choose_tagger
from support.judging import judge, prepared, story

pytestmark = pytest.mark.usefixtures("own_cache")

# No rule of English gives these lemmas, so only the trained model can.
TREEBANK = (
    "the/DET blicks/NOUN/dax swam/VERB ./PUNCT",
    "anna/PROPN saw/VERB a/DET dax/NOUN ./PUNCT",
    "we/PRON saw/VERB the/DET lakes/NOUN/lake ./PUNCT",
)
HUMANS = [story("a", "the blicks swam .", "anna saw a dax .", "we saw the lakes .")]


@pytest.fixture(scope="session")
def tiny_stanza(tmp_path_factory):
    """A real tagger and lemmatiser, trained here and laid out as stanza's download is."""
    from stanza.models import lemmatizer, tagger

    folder = tmp_path_factory.mktemp("stanza")
    lines = []
    for sentence in TREEBANK * 8:
        for place, token in enumerate(sentence.split(), start=1):
            word, tag, *lemma = token.split("/")
            fields = [place, word, *(lemma or [word]), tag, tag, "_", place - 1, "dep", "_", "_"]
            lines.append("\t".join(map(str, fields)))
        lines.append("")
    (treebank := folder / "tiny.conllu").write_text("\n".join(lines) + "\n")
    files = ["--train_file", treebank, "--eval_file", treebank, "--output_file", folder / "out"]
    shared = [*map(str, files), "--shorthand", "en_tiny", "--save_name", "tiny.pt", "--cpu"]
    sizes = "--hidden_dim 16 --deep_biaff_hidden_dim 16 --num_layers 1 --word_emb_dim 16"
    steps = "--max_steps 60 --eval_interval 30 --lr 0.03 --dropout 0 --word_dropout 0"
    plain = "--lang en --no_char --no_pretrain --word_cutoff 1 --augment_nopunct 0"
    tagger.main([*shared, "--save_dir", f"{folder}/en/pos", *f"{sizes} {steps} {plain}".split()])
    lemmatizer.main([*shared, "--save_dir", f"{folder}/en/lemma", "--dict_only"])
    processors = {"tokenize": "tiny", "pos": "tiny", "lemma": "tiny"}
    english = {name: {"tiny": {}} for name in processors} | {"packages": {"default": processors}}
    (folder / "resources.json").write_text(json.dumps({"en": english}))
    return folder


def test_stanza_gives_the_lemmas_of_common_nouns(tiny_stanza):
    nouns = Nouns(choose_tagger("stanza", tiny_stanza), HUMANS, [])
    assert list(map(nouns.of, HUMANS[0].sentences)) == [("dax",), ("dax",), ("lake",)]
    assert nouns.lemmatised(("blicks", "swam", "unseen")) == ("dax", "swam", "unseen")


def test_installed_stanza_models_are_the_default(tiny_stanza, monkeypatch, caplog):
    monkeypatch.setattr("stanza.resources.common.DEFAULT_MODEL_DIR", str(tiny_stanza))
    assert prepared("relevance", HUMANS).reward.signature()["tagger"].startswith("stanza-")
    assert "TextBlob" not in caplog.text
    singular, plural = (
        judge("relevance", HUMANS, f"the {w} swam .", "", "") for w in ("dax", "blicks")
    )
    assert singular == plural


def test_a_silent_server_means_the_other_tagger_within_seconds(monkeypatch, caplog):
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}"
        monkeypatch.setattr("stanza.resources.common.DEFAULT_RESOURCES_URL", url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        started = time.monotonic()
        signature = prepared("relevance", HUMANS).reward.signature()
    # This tells a time-out from a hang. It is no measure of speed.
    assert time.monotonic() - started < 60
    assert signature["tagger"].startswith("textblob-")
    assert "uses TextBlob's tagger instead" in caplog.text and "stanza.download" in caplog.text


def test_asking_for_stanza_never_falls_back(tiny_stanza, tmp_path):
    with pytest.raises(StoryctlError, match="cannot be had"):
        choose_tagger("stanza", None)
    shutil.copytree(tiny_stanza, tmp_path / "half", ignore=shutil.ignore_patterns("lemma"))
    with pytest.raises(StoryctlError, match="half does not hold them"):
        choose_tagger("auto", tmp_path / "half")


def test_textblob_leaves_out_names_pronouns_and_placeholders():
    sentence = "everyone saw [female] and the children with two dogs in chicago ."
    assert Nouns(PatternTagger(), [story("a", sentence)], []).of(sentence) == ("child", "dog")


def test_sentences_are_tagged_once_unless_the_cache_is_damaged(own_cache):
    class Counting(PatternTagger):
        sentences = 0

        def tag(self, sentences):
            self.sentences += len(sentences)
            return super().tag(sentences)

    tagger = Counting()
    first, second = (Nouns(tagger, HUMANS, []).of("we saw the lakes .") for _ in range(2))
    assert first == second == ("lake",) and tagger.sentences == 3
    next((own_cache / "nouns").iterdir()).write_text('{"format": "storyctl-no')
    assert Nouns(tagger, HUMANS, []).of("we saw the lakes .") == ("lake",)
    assert tagger.sentences == 6
