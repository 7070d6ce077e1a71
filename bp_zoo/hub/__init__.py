"""Weights on their way out: the index, model cards, the Hub and ONNX."""
