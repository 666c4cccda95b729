"""ONNX Runtime, with its telemetry off: it would otherwise report to its makers' servers."""

import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime


def cpu_session(model: bytes) -> onnxruntime.InferenceSession:
    """Load a serialised model to run on one thread. It raises its errors and does not log them."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
