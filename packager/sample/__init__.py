"""The stand-in payload, and tiny models to run on it."""

MARKER = "packager-sample-stand-in"
"""In `MARKER_FILE` and in every sample library, so that none can pass for AMD's."""

MARKER_FILE = "SAMPLE.txt"
