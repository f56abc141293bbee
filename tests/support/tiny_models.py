"""Real transformers architectures with a few random weights, saved as users' models would be."""

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from support.toys import SENTENCES

SIZES = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
CHAT = (
    "<start>{% for message in messages %}{{ message.role }}:"
    "{% for part in message.content %}"
    "{% if part.type == 'image' %}<image>{% else %} {{ part.text }}{% endif %}"
    "{% endfor %}<end_of_utterance>\n{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)
TOPICS = ("lake boat fish swim", "cake party candle gift")


def tiny_tokenizer(*marks, **extra):
    pieces = Tokenizer(models.BPE())
    pieces.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    pieces.decoder = decoders.ByteLevel()
    specials = ["<pad>", "<start>", "<end_of_utterance>", "<image>", *marks]
    trainer = trainers.BpeTrainer(
        vocab_size=400,
        special_tokens=specials,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    pieces.train_from_iterator([f" {text} {text}" for text in SENTENCES.values()], trainer)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=pieces,
        pad_token="<pad>",
        bos_token="<start>",
        eos_token="<end_of_utterance>",
        **extra,
    )


def text_config(tokenizer):
    ids = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    sizes = SIZES | {"num_hidden_layers": 2, "vocab_size": len(tokenizer)}
    return {**sizes, **ids, "initializer_range": 0.4}


def save_tiny_vlm(folder, family="idefics3"):
    torch.manual_seed(0)
    vision = SIZES | {"num_hidden_layers": 1, "image_size": 32, "patch_size": 8}
    if family == "idefics3":
        tokenizer = tiny_tokenizer()
        edge = {"longest_edge": 32}
        pixels = transformers.Idefics3ImageProcessor(size=edge, max_image_size=edge)
        processor = transformers.Idefics3Processor(
            pixels, tokenizer, image_seq_len=4, chat_template=CHAT
        )
        config = transformers.Idefics3Config(
            vision_config=vision,
            text_config=text_config(tokenizer) | {"model_type": "llama"},
            image_token_id=3,
            pad_token_id=0,
        )
    else:
        tokenizer = tiny_tokenizer()
        pixels = transformers.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=32)
        processor = transformers.LlavaProcessor(
            pixels,
            tokenizer,
            patch_size=8,
            vision_feature_select_strategy="default",
            num_additional_image_tokens=1,
            chat_template=CHAT,
        )
        config = transformers.LlavaConfig(
            vision_config=vision | {"model_type": "clip_vision_model"},
            text_config=text_config(tokenizer) | {"model_type": "llama"},
            image_token_index=3,
            vision_feature_layer=-1,
        )
    transformers.AutoModelForImageTextToText.from_config(config).save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


def save_tiny_lm(folder, family="gpt2", **sizes):
    torch.manual_seed(0)
    tokenizer = tiny_tokenizer()
    settings = text_config(tokenizer)
    if family != "gpt2":
        settings |= {"num_key_value_heads": 1, "head_dim": 8}
    config = transformers.AutoConfig.for_model(family, **settings | sizes)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def save_tiny_clip(folder):
    torch.manual_seed(0)
    tokenizer = tiny_tokenizer()
    vision = SIZES | {"num_hidden_layers": 1, "image_size": 32, "patch_size": 8}
    text = text_config(tokenizer) | {"max_position_embeddings": 24}
    config = transformers.SiglipConfig(text_config=text, vision_config=vision)
    transformers.SiglipModel(config).save_pretrained(folder)
    transformers.SiglipImageProcessor(size={"height": 32, "width": 32}).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def save_tiny_berts(folder, words=""):
    """Two random BERTs over the topics' words: `headed` has a next-sentence head, `bare` none."""
    words = f"[PAD] [UNK] [CLS] [SEP] [MASK] the . {words or ' '.join(TOPICS)}".split()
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
