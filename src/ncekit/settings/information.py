"""Settings of mutual information."""

from typing import Literal

Method = Literal["auto", "infonce", "nwj", "dv", "smile", "entropy"]
