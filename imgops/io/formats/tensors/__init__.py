"""Files of plain arrays: NPY, raw dumps, NPZ, safetensors and ONNX tensors. Nothing is ever unpickled."""
