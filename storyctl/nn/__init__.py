"""What decoders and fusion modes share. Imports torch."""
