"""Text to tokens and sentences, in pure Python."""
