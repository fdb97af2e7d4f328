"""Other people's networks as encoders: `hf:NAME` and `onnx:FILE`.

`hub.py` and `onnx.py` each open one kind of file as a `PretrainedNetwork`, with a `ModelCard` that
describes it. `sound.py`, `images.py` and `text.py` each feed such a network with one kind of data.
A model of the hub runs as one of `architectures.py`, or else through `modules.py`, the only file
that loads PyTorch.
"""
