"""Scoring models, and what they cost."""
