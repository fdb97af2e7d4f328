"""Models as ONNX graphs, written operator by operator, and checked against PyTorch."""
