"""The one way that an ONNX model is opened."""

from pathlib import Path

import onnxruntime

from askonce.semantic.encoders.interface import EncoderError


def open_session(model: Path, threads: int = 1) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    # Between runs, or while waiting for a busy core, a helper thread would spin on a core that serves hits.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.add_session_config_entry("session.intra_op.spin_duration_us", "40")
    options.enable_mem_pattern = False
    options.log_severity_level = 3
    try:
        return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # onnxruntime's errors share no narrower base
        raise EncoderError(f"{model} is not an ONNX model that onnxruntime can run: {error}") from error
