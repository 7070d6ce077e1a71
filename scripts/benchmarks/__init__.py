"""Side-by-side measurements against timm's own scripts. Run them on a quiet machine."""
