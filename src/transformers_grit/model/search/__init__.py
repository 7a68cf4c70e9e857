"""Beam search, and the words that it must or must not write."""
