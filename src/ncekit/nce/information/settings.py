"""Settings of mutual information."""

from typing import Literal

Method = Literal["auto", "counts", "infonce", "nwj", "dv", "smile", "entropy"]
