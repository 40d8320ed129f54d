"""A model as one ONNX file, which needs the `export` extra, or as a checkpoint without patient data."""
