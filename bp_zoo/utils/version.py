"""The package's version, which is known without installing it."""

__version__ = "0.1.0"
