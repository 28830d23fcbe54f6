"""Text to vectors, on onnxruntime or through an embeddings URL."""
