"""From records to boards and verdicts. Nothing here runs a model."""
