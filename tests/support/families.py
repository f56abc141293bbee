"""Tiny random image-text models of the families that researchers use, with real processors."""

import torch
import transformers as t

from support.tiny_models import CHAT, SIZES, text_config, tiny_tokenizer

_VISION = SIZES | {"num_hidden_layers": 1, "image_size": 32, "patch_size": 8}
_QWEN_MARKS = ("<|vision_start|>", "<|image_pad|>", "<|vision_end|>", "<|video_pad|>")


def _text(tokenizer, **more):
    return text_config(tokenizer) | {"num_key_value_heads": 1} | more


def _qwen(name, vision, **text):
    tokenizer = tiny_tokenizer(*_QWEN_MARKS)
    start, image, end, video = tokenizer.convert_tokens_to_ids(_QWEN_MARKS)
    size = {"shortest_edge": 32 * 32, "longest_edge": 32 * 32}
    videos = t.Qwen3VLVideoProcessor if name == "Qwen3VL" else t.Qwen2VLVideoProcessor
    processor = getattr(t, f"{name}Processor")(
        t.Qwen2VLImageProcessor(size=size, patch_size=8),
        tokenizer,
        videos(),
        chat_template=CHAT.replace("<image>", "".join(_QWEN_MARKS[:3])),
    )
    rope = {"rope_type": "default", "mrope_section": [2, 1, 1], "rope_theta": 10.0}
    return processor, getattr(t, f"{name}Config")(
        vision_config={"depth": 2, "num_heads": 2, "hidden_size": 16, "patch_size": 8} | vision,
        text_config=_text(tokenizer, rope_parameters=rope, **text),
        image_token_id=image,
        video_token_id=video,
        vision_start_token_id=start,
        vision_end_token_id=end,
    )


def _qwen2():
    return _qwen("Qwen2VL", {"embed_dim": 16})


def _qwen2_5():
    sizes = {"intermediate_size": 32, "out_hidden_size": 16, "window_size": 16}
    return _qwen("Qwen2_5_VL", sizes | {"fullatt_block_indexes": [1]})


def _qwen3():
    sizes = {"intermediate_size": 32, "out_hidden_size": 16, "num_position_embeddings": 16}
    return _qwen("Qwen3VL", sizes | {"deepstack_visual_indexes": [0]}, head_dim=8)


def _gemma3():
    marks = {"boi_token": "<boi>", "eoi_token": "<eoi>", "image_token": "<image>"}
    tokenizer = tiny_tokenizer("<boi>", "<eoi>", extra_special_tokens=marks)
    processor = t.Gemma3Processor(
        t.Gemma3ImageProcessor(size={"height": 32, "width": 32}),
        tokenizer,
        chat_template=CHAT.replace("<image>", "<boi>"),
        image_seq_length=4,
    )
    # The window is far shorter than a story.
    layers = {"sliding_window": 12, "layer_types": ["sliding_attention", "full_attention"]}
    return processor, t.Gemma3Config(
        vision_config=_VISION,
        text_config=_text(tokenizer, head_dim=8, query_pre_attn_scalar=8, **layers),
        mm_tokens_per_image=4,
        boi_token_index=tokenizer.boi_token_id,
        eoi_token_index=tokenizer.eoi_token_id,
        image_token_index=tokenizer.image_token_id,
        initializer_range=0.4,
        tie_word_embeddings=False,
    )


def _internvl():
    marks = {"start_image_token": "<img>", "end_image_token": "</img>", "video_token": "<video>"}
    named = marks | {"context_image_token": "<image>"}
    tokenizer = tiny_tokenizer(*marks.values(), extra_special_tokens=named)
    processor = t.InternVLProcessor(
        t.GotOcr2ImageProcessor(size={"height": 32, "width": 32}, max_patches=4),
        tokenizer,
        t.InternVLVideoProcessor(),
        image_seq_length=4,
        chat_template=CHAT,
    )
    return processor, t.InternVLConfig(
        vision_config=_VISION | {"image_size": [32, 32], "patch_size": [8, 8]},
        text_config=_text(tokenizer, model_type="qwen2"),
        image_token_id=3,
        image_seq_length=4,
        tie_word_embeddings=False,
    )


def _onevision():
    tokenizer, grids = tiny_tokenizer("<video>"), [[32, 32], [32, 64], [64, 32], [64, 64]]
    processor = t.LlavaOnevisionProcessor(
        t.LlavaOnevisionImageProcessor(
            size={"height": 32, "width": 32}, image_grid_pinpoints=grids
        ),
        tokenizer,
        t.LlavaOnevisionVideoProcessor(),
        num_image_tokens=16,
        vision_feature_select_strategy="full",
        chat_template=CHAT,
    )
    return processor, t.LlavaOnevisionConfig(
        vision_config=_VISION | {"model_type": "siglip_vision_model", "vision_use_head": False},
        text_config=_text(tokenizer, model_type="qwen2"),
        image_token_index=3,
        video_token_index=tokenizer.convert_tokens_to_ids("<video>"),
        image_grid_pinpoints=grids,
    )


def _lfm2():
    tokenizer = tiny_tokenizer("<|image_start|>", "<|image_end|>", "<|img_thumbnail|>")
    sizes = {"min_image_tokens": 4, "max_image_tokens": 4, "encoder_patch_size": 8, "tile_size": 32}
    processor = t.Lfm2VlProcessor(t.Lfm2VlImageProcessor(**sizes), tokenizer, chat_template=CHAT)
    vision = SIZES | {"num_hidden_layers": 1, "patch_size": 8, "num_patches": 16}
    # With wider weights, the gated convolution would drown the attention, and so the photo.
    layers = {"layer_types": ["conv", "full_attention"], "initializer_range": 0.15}
    return processor, t.Lfm2VlConfig(
        vision_config=vision | {"vision_use_head": False},
        text_config=_text(tokenizer, block_auto_adjust_ff_dim=False, **layers),
        image_token_id=3,
        projector_hidden_size=16,
        tie_word_embeddings=False,
    )


FAMILIES = {
    "qwen2-vl": _qwen2,
    "qwen2.5-vl": _qwen2_5,
    "qwen3-vl": _qwen3,
    "gemma3": _gemma3,
    "internvl": _internvl,
    "llava-onevision": _onevision,
    "lfm2-vl": _lfm2,
}


def save_family(folder, family):
    torch.manual_seed(0)
    processor, config = FAMILIES[family]()
    model = t.AutoModelForImageTextToText.from_config(config)
    # Some projectors start at or near zero, and the photo would then change nothing.
    for name, weight in model.named_parameters():
        if weight.dim() > 1 and any(part in name for part in ("project", "merger", "patch_embed")):
            torch.nn.init.normal_(weight, std=0.4)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder
