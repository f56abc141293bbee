"""How a signature names a pretrained model."""

import hashlib

from storyctl.api import ModelSource


def identity_of(source: ModelSource) -> str:
    """The model's name, with its commit on the hub or a hash of the weights in its folder."""
    if source.revision:
        return source.identity
    digest = hashlib.sha256()
    for path in source.weight_files():
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return f"{source.name}@{digest.hexdigest()[:8]}"
