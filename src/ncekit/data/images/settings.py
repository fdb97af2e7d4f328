"""The sizes that images can be resized to."""

from typing import Annotated

from ncekit.settings import Between

MIN_SIZE, MAX_SIZE = 16, 512
Side = Annotated[int | None, Between(MIN_SIZE, MAX_SIZE)]
