"""An image model as one ONNX file. It needs the `export` extra."""
