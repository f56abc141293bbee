"""BERTScore beside the bert-score package, and CLIPScore beside torchmetrics."""

import json
from pathlib import Path
from statistics import fmean, harmonic_mean

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from tokenizers import pre_tokenizers

from storyctl.api import Photo, Story, StoryctlError, compare, score
from storyctl.testing import check_metric
from storyctl_plugins.metrics.bertscore import BertScore, TokenStates

PHOTOS = Path(__file__).parents[3] / "examples" / "workspace" / "data" / "photos"
CAT, COFFEE = (Photo(name, PHOTOS / name) for name in ("cat.jpg", "coffee.jpg"))
SIZES = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
LETTERS = sorted(pre_tokenizers.ByteLevel.alphabet())
BERTSCORE = {"protocol": "vist-album", "metrics": ["bertscore"]}
PREDICTIONS = {"1": "We swam in the lake.", "2": "A cake, a gift!", "3": "So long. " * 20}
REFERENCES = {
    "1": ["The boat was on a lake.", "They swam."],
    "2": ["A party with cake."],
    "3": ["Fish.", "It was long.", "They swam."],
}


def numbered(tokens):
    return {token: number for number, token in enumerate(tokens)}


@pytest.fixture(scope="module")
def roberta(tmp_path_factory):
    """A random RoBERTa of three layers that reads 40 letters."""
    folder, vocab = tmp_path_factory.mktemp("roberta"), ["<s>", "<pad>", "</s>", "<unk>", *LETTERS]
    transformers.RobertaTokenizer(
        vocab=numbered([*vocab, "<mask>"]), merges=[], model_max_length=40
    ).save_pretrained(folder)
    torch.manual_seed(0)
    config = transformers.RobertaConfig(
        **SIZES,
        vocab_size=len(vocab) + 1,
        num_hidden_layers=3,
        max_position_embeddings=42,
        initializer_range=0.2,
    )
    transformers.RobertaModel(config).save_pretrained(folder)
    return str(folder)


def bertscore(model, predictions=PREDICTIONS, references=REFERENCES, **options):
    given = {"bertscore": {"model": model, **options}}
    return score(predictions, references=references, **BERTSCORE, set={"metric": given})


def per_item(result):
    return [value / 100 for scores in result.per_item.values() for value in scores.values()]


@pytest.mark.parametrize(("layer", "idf"), [(2, False), (3, True), (0, False)])
def test_bertscore_equals_the_package(roberta, layer, idf, caplog):
    from bert_score import score as peer

    texts = list(PREDICTIONS.values()), list(REFERENCES.values())
    expected = peer(*texts, model_type=roberta, num_layers=layer, idf=idf, nthreads=0)[2]
    result = bertscore(roberta, layer=layer, idf=idf)
    assert per_item(result) == pytest.approx(expected.tolist(), abs=1e-5)
    assert f"layer:{layer}|bertscore.idf:{'yes' if idf else 'no'}|bertscore.rescale:no" in (
        result.signature
    )
    assert "1 text ran past the 40 tokens that BERTScore reads" in caplog.text


def test_rescaled_bertscore_equals_the_package_on_real_weights(hub_model):
    from bert_score import score as peer

    hub_model(name := "google-bert/bert-base-uncased")
    table = Path(peer.__code__.co_filename).parent / "rescale_baseline/en/bert-base-uncased.tsv"
    rescaling = {"rescale_with_baseline": True, "lang": "en", "baseline_path": str(table)}
    texts = list(PREDICTIONS.values()), list(REFERENCES.values())
    expected = peer(*texts, model_type=name, num_layers=9, **rescaling)[2]
    assert per_item(bertscore(name, rescale=True)) == pytest.approx(expected.tolist(), abs=1e-4)


def test_bertscore_keeps_the_contract_and_gives_an_empty_text_nothing(roberta):
    check_metric(BertScore, model=roberta)
    result = bertscore(roberta, {"1": "", "2": "A party with cake.", "3": "Fish."})
    assert per_item(result) == pytest.approx([0, 1, 1]) and "layer:3" in result.signature


def test_bertscore_warns_of_prose_beside_tokens_and_can_even_them(roberta, caplog):
    texts = {"1": "We didn't swim."}, {"1": ["we did n't swim ."]}
    assert per_item(bertscore(roberta, *texts))[0] < 0.99 and "text=tokens" in caplog.text
    assert per_item(bertscore(roberta, *texts, text="tokens")) == pytest.approx([1])


def test_a_prefix_space_is_one_more_token(roberta):
    states = [TokenStates(roberta, 1, prefix_space=spaced) for spaced in (False, True)]
    states[0].encode([" We swam."])
    states[1].encode(["We swam."])
    assert states[0].ids[" We swam."] == states[1].ids["We swam."]


@pytest.mark.parametrize(
    ("options", "message"), [({"layer": 4}, "no layer 4"), ({"rescale": True}, "no baseline")]
)
def test_bertscore_refuses_what_a_model_lacks(roberta, options, message):
    with pytest.raises(StoryctlError, match=message):
        bertscore(roberta, **options)


def test_comparing_encodes_each_text_once_and_gives_intervals(roberta, monkeypatch):
    encoded, encode = [], TokenStates._states
    monkeypatch.setattr(
        TokenStates, "_states", lambda self, texts: encoded.extend(texts) or encode(self, texts)
    )
    perfect = {name: texts[0] for name, texts in REFERENCES.items()}
    first, second = compare(
        {"ours": PREDICTIONS, "perfect": perfect},
        references=REFERENCES,
        **BERTSCORE,
        set={"metric": {"bertscore": {"model": roberta}}},
        resamples=100,
    ).systems
    low, high = first.intervals["bertscore"]
    assert low <= first.scores["bertscore"] <= high < second.scores["bertscore"]
    assert len(encoded) == len(set(encoded)) == 8


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    """A random CLIP that reads 60 letters, and whose towers lean the same way, as real ones do."""
    folder = tmp_path_factory.mktemp("clip")
    vocab = [*LETTERS, *(f"{x}</w>" for x in LETTERS), "<|startoftext|>", "<|endoftext|>"]
    tokenizer = transformers.CLIPTokenizer(vocab=numbered(vocab), merges=[])
    pixels = transformers.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=32)
    transformers.CLIPProcessor(pixels, tokenizer).save_pretrained(folder)
    tower = SIZES | {"num_hidden_layers": 1}
    ends = {"bos_token_id": len(vocab) - 2, "eos_token_id": len(vocab) - 1}
    config = transformers.CLIPConfig(
        text_config=tower | ends | {"vocab_size": len(vocab), "max_position_embeddings": 60},
        vision_config=tower | {"image_size": 32, "patch_size": 8},
        projection_dim=32,
    )
    torch.manual_seed(0)
    model = transformers.CLIPModel(config)
    model.text_projection.weight.data = model.visual_projection.weight.data.clone()
    for norm in (model.text_model.final_layer_norm, model.vision_model.post_layernorm):
        norm.bias.data.fill_(1)
    model.save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module")
def cosine(clip):
    """torchmetrics' cosine of a text with a photo or with another text, each text prefixed."""
    from torchmetrics.functional.multimodal import clip_score

    model = transformers.CLIPModel.from_pretrained(clip)
    # torchmetrics expects the bare tensors that transformers 4 returned.
    for name in ("get_text_features", "get_image_features"):
        tower = getattr(model, name)
        setattr(model, name, lambda *given, tower=tower: tower(*given).pooler_output)
    parts = model, transformers.CLIPProcessor.from_pretrained(clip)

    def prepared(given):
        if isinstance(given, str):
            return f"A photo depicts {given}"
        return torch.from_numpy(np.array(Image.open(given.path).convert("RGB"))).permute(2, 0, 1)

    return lambda *pair: clip_score(*map(prepared, pair), lambda: parts).item() / 100


def clip_scores(model, sentences, photos, references=None, metric="clipscore"):
    story = Story(id="1", sentences=sentences, photos=photos)
    options = {metric: {"model": str(model)}}
    return score([story], references=references, metrics=[metric], set={"metric": options})


@pytest.mark.usefixtures("own_cache")
class TestClipScore:
    def test_a_text_about_one_photo_is_scored_whole(self, clip, cosine):
        expected = 2.5 * cosine(CAT, "A cat sits. It is calm.")
        for _from_the_cache in range(2):
            result = clip_scores(clip, ("A cat sits.", "It is calm."), (CAT,))
            assert expected > 0 and per_item(result) == pytest.approx([expected], abs=1e-5)
        assert f"clipscore.model:{clip}@" in result.signature

    def test_a_story_is_the_mean_of_its_sentences_with_their_photos(self, clip, cosine):
        expected = 2.5 * (cosine(CAT, "A cat.") + cosine(COFFEE, "Hot coffee!") + 0) / 3
        result = clip_scores(clip, ("A cat.", "Hot coffee!", ""), (CAT, COFFEE, CAT))
        assert per_item(result) == pytest.approx([expected], abs=1e-5)
        assert per_item(clip_scores(clip, ("",), (CAT, COFFEE))) == [0]

    def test_sentences_without_their_own_photo_are_counted(self, clip, cosine, caplog):
        texts = ("A cat.", "A cup.", "Bye.")
        expected = fmean(2.5 * max(cosine(CAT, text), cosine(COFFEE, text)) for text in texts)
        result = clip_scores(clip, texts, (CAT, COFFEE))
        assert per_item(result) == pytest.approx([expected], abs=1e-5)
        assert "3 sentences had no usable photo" in caplog.text

    def test_refclipscore_uses_what_was_written_for_each_photo(self, clip, cosine):
        humans = [("My pet.", "A drink."), ("Kitty!", "Espresso.")]
        references = [
            Story(id=str(n), sentences=texts, photos=(CAT, COFFEE))
            for n, texts in enumerate(humans, 1)
        ]
        ours = ("A cat.", "Hot coffee!")
        expected = fmean(
            harmonic_mean([2.5 * cosine(photo, text), max(cosine(text, other) for other in others)])
            for photo, text, *others in zip((CAT, COFFEE), ours, *humans, strict=True)
        )
        result = clip_scores(clip, ours, (CAT, COFFEE), references, "refclipscore")
        assert per_item(result) == pytest.approx([expected], abs=1e-5)

    def test_photos_are_never_guessed(self, clip, tmp_path):
        with pytest.raises(StoryctlError, match="--photos-from"):
            clip_scores(clip, ("A cat.",), ())
        Image.new("RGB", (1, 60_000)).save(strip := tmp_path / "strip.png")
        with pytest.raises(StoryctlError, match="No photo of the story"):
            clip_scores(clip, ("A line.",), (Photo("strip", strip),))

    @pytest.mark.parametrize("metric", ["clipscore", "grounding"])
    def test_cut_sentences_are_counted_once_for_the_whole_file(self, clip, metric, storyctl):
        sentences = ["A cat.", "And then " * 20 + "coffee."]
        photos = [CAT.id, COFFEE.id]
        lines = (
            {"id": n, "photos": photos[::step], "sentences": sentences}
            for n, step in enumerate((1, -1))
        )
        Path("told.jsonl").write_text("\n".join(map(json.dumps, lines)))
        flags = ["--metric", metric, "--set", f"metric.{metric}.model={clip}", "--json"]
        outcome = storyctl("score", "told.jsonl", "--data", PHOTOS, *flags)
        assert outcome.stderr.count("2 texts ran past the 60 tokens") == 1
        assert [c["count"] for c in outcome.json["checks"] if c["kind"] == "cut"] == [2]
