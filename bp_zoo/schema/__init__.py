"""The typed records: what a model name, a recipe, a run, a score and a row hold, and how they are stored."""
