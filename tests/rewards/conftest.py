import json
from random import Random

import pytest
import torch

TOPICS = ("lake boat fish swim", "cake party candle gift")


@pytest.fixture(scope="session")
def tiny_berts(tmp_path_factory):
    """Two random BERTs over the topics' words: `headed` has a next-sentence head, `bare` none."""
    import transformers

    folder = tmp_path_factory.mktemp("berts")
    words = f"[PAD] [UNK] [CLS] [SEP] [MASK] the . {' '.join(TOPICS)}".split()
    tokenizer = transformers.BertTokenizer(vocab={word: n for n, word in enumerate(words)})
    config = transformers.BertConfig(
        vocab_size=len(words),
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=1,
        num_attention_heads=2,
        initializer_range=0.2,
        hidden_dropout_prob=0,
        attention_probs_dropout_prob=0,
    )
    kinds = {"headed": transformers.BertForNextSentencePrediction, "bare": transformers.BertModel}
    for name, kind in kinds.items():
        torch.manual_seed(0)
        kind(config).save_pretrained(folder / name)
        tokenizer.save_pretrained(folder / name)
    return folder


@pytest.fixture
def topical_stories(tmp_path):
    """Text-only stories, each of which keeps to one topic."""
    random, path = Random(0), tmp_path / "stories.jsonl"
    records = [
        {
            "id": number,
            "album": number % 2,
            "split": "train" if number < 80 else "val",
            "sentences": [f"the {random.choice(TOPICS[number % 2].split())} ." for _ in range(5)],
        }
        for number in range(100)
    ]
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path
