"""The one search: greedy, beam and sampling, a sentence at a time. Imports torch."""
