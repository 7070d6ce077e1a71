"""Many paired runs, and what their differences are worth."""
