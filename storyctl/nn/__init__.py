"""The contracts and layers that decoders and fusion modes share. Imports torch."""
