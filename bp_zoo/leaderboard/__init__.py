"""Scoring the zoo again, and writing the files that are generated from its records."""
