"""A network of images as an ONNX file that has been run, compared and timed."""

import io
import json
import time
import warnings
from typing import Any

import torch
from torch import nn

from ncekit.encoders.export.writing import Exported, check_path, keep
from ncekit.errors import InputError
from ncekit.outputs.output import Output

OPSET, TRIAL_IMAGES = 17, 3


def write(
    output: Output, network: nn.Module, size: int, name: str, notes: dict[str, Any]
) -> Exported:
    """From `images` (n, 3, size, size), where white is 1, to the output called `name`."""
    check_path(path := output.path)
    import onnx

    from ncekit.encoders.export.running import session_for

    images = torch.rand(TRIAL_IMAGES, 3, size, size, generator=torch.Generator().manual_seed(0))
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        expected, file = network.eval()(images).numpy(), io.BytesIO()
        try:
            # By tracing, which follows a user's encoder too and needs no other package.
            torch.onnx.export(
                network,
                (images[:2],),
                file,  # type: ignore[arg-type]
                input_names=["images"],
                output_names=[name],
                dynamic_axes={"images": {0: "n"}, name: {0: "n"}},
                opset_version=OPSET,
                dynamo=False,
            )
        except RuntimeError as error:
            cause = str(error).splitlines()[0]
            raise InputError(f"{path}: the encoder has no form in ONNX ({cause}).") from error
    model = onnx.load_from_string(file.getvalue())
    onnx.helper.set_model_props(model, {"ncekit": json.dumps(notes | {"size": size})})
    session = session_for(content := model.SerializeToString())
    for _ in range(2):  # The first call sets things up.
        began = time.perf_counter()
        [rows] = session.run(None, {"images": images.numpy()})
    cost = (time.perf_counter() - began) / TRIAL_IMAGES
    return Exported(len(content), keep(output, content, rows, expected), cost, None)
