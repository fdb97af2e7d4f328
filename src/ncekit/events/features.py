"""One encoder's frames for the marked recordings, which a head reads many times."""

from collections.abc import Iterator, Sequence

from ncekit.data.frames import Block
from ncekit.data.recordings import Recording, Skips
from ncekit.encoders.sequences import SequenceEncoder
from ncekit.encoders.store import FeatureStore


class Features:
    def __init__(
        self, encoder: SequenceEncoder, title: str, recordings: list[Recording], skips: Skips
    ) -> None:
        self.encoder, self.title, self.recordings = encoder, title, recordings
        self.frame = encoder.modality.frame_seconds
        self._store = FeatureStore(encoder, recordings, skips)

    def blocks(self, numbers: Sequence[int]) -> Iterator[Block]:
        return self._store.blocks(numbers, f"Probing the {self.title}")
