"""The one way that an ONNX model is opened."""

from pathlib import Path

import onnxruntime

from askonce.semantic.encoders.interface import EncoderError


def open_session(model: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    # Inputs are small and workers are many: a thread pool would only spin on the cores that serve hits.
    options.intra_op_num_threads = 1
    options.inter_op_num_threads = 1
    options.enable_mem_pattern = False
    options.log_severity_level = 3
    try:
        return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # onnxruntime's errors share no narrower base
        raise EncoderError(f"{model} is not an ONNX model that onnxruntime can run: {error}") from error
