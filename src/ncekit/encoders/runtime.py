"""The one place that loads onnxruntime."""

import os
from typing import Any


def open_session(graph: bytes, threads: int = 1, skipped_fusions: tuple[str, ...] = ()) -> Any:
    """Make an ONNX graph ready to run on the processor."""
    # Its wheels send events to Microsoft and keep an ID of the machine, unless this is set first.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    return onnxruntime.InferenceSession(
        graph, options, ["CPUExecutionProvider"], disabled_optimizers=list(skipped_fusions)
    )
