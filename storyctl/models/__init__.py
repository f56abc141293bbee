"""The contracts of decoders and fusion modes, their layers and their weights. Imports torch."""
