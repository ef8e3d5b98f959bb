"""The frozen parts of a backbone as ONNX graphs, with their precision written in."""
