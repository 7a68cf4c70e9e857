"""Exports a captioner to ONNX, with a script that runs it without PyTorch."""
