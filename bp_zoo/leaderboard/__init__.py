"""Recorded results, and everything that is generated from them."""
