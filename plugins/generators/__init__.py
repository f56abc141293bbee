"""The built-in generators."""

from storyctl.api import PluginSpec, hookimpl


@hookimpl
def storyctl_generators() -> list[PluginSpec]:
    return [
        PluginSpec(
            "storyteller",
            "The default: a narrator trained on VIST, which reads the photos' descriptions",
            f"{__name__}.storyteller:DefaultStoryteller",
            default_for=("sample",),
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
            f"{__name__}.vlm:Captioner",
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
