"""Trained students as encoders. Each is the usual encoder of its data, with other findings."""

from dataclasses import dataclass

from torch import nn

from ncekit.cpc.encoder import CPCEncoder
from ncekit.methods.images.encoder import ImageNetworkSpec, TrainedImageEncoder
from ncekit.methods.images.network import ImageNetwork, StudentNetwork
from ncekit.methods.student.verdict import StudentMetrics


@dataclass(frozen=True)
class SoundStudent(CPCEncoder):
    """CPC's causal network of sound, as a teacher trained it."""

    INSIDE, METRICS = "sound-student", StudentMetrics


@dataclass(frozen=True)
class ImageStudentSpec(ImageNetworkSpec):
    """The sizes of a student of images."""

    def build(self, encoder: nn.Module | None) -> ImageNetwork:
        return StudentNetwork(self.size, self.width, encoder)


@dataclass(frozen=True)
class ImageStudent(TrainedImageEncoder):
    """A small convolutional network, as a teacher trained it."""

    INSIDE, METRICS, SPEC = "image-student", StudentMetrics, ImageStudentSpec
