"""Boards as tables, plots and a page."""
