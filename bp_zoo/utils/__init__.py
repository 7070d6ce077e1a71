"""Files, text, the console and the machine: nothing here knows of models or data."""
