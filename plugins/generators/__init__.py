"""The built-in generators."""

from storyctl.api import PluginSpec, hookimpl


@hookimpl
def storyctl_generators() -> list[PluginSpec]:
    return [
        PluginSpec(
            "storyteller",
            "The default: a narrator that reads the photos' descriptions, a note and a tone",
            f"{__name__}.storyteller:DefaultStoryteller",
            default_for=("sample",),
        ),
        PluginSpec(
            "vist",
            "A baseline like the default, whose narrator learnt from VIST's own stories alone",
            f"{__name__}.storyteller:VistStoryteller",
            default_for=("model:vist",),
        ),
        PluginSpec(
            "vlm",
            "A pretrained image-text model, led through the story a photo at a time",
            f"{__name__}.vlm:VlmGenerator",
            default_for=("model",),
        ),
        PluginSpec(
            "captioner",
            "An image-text model that writes one short caption; the default describer",
            f"{__name__}.captioner:Captioner",
            default_for=("describer",),
        ),
        PluginSpec(
            "transformers",
            "Any chat model that transformers can run, through its own generate",
            f"{__name__}.chat.local:TransformersGenerator",
            default_for=("questions",),
        ),
        PluginSpec(
            "openai",
            "A model behind an OpenAI-compatible server: vLLM, llama.cpp, Ollama or a hosted API",
            f"{__name__}.chat.served:ServedGenerator",
            default_for=("endpoint",),
        ),
    ]
