"""The modules that are joined into `run_onnx.py`. They need Python 3.8 and its standard library only."""
