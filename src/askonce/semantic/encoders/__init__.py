"""Text to vectors, on onnxruntime or through an embeddings URL."""

import os

# onnxruntime reports each model and its use to Microsoft, unless this is set before it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
