"""One training run: its recipe, its batches, its loop and its folder."""
