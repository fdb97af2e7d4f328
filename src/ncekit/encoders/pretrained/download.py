"""Getting a model's files from the Hugging Face hub, or from its cache when offline."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ncekit.errors import InputError
from ncekit.progress import announce

ANNOUNCED_BYTES = 10**6


def fetch(name: str, patterns: Sequence[str]) -> Path:
    """Return a folder with the files of `name` that match. It may end in @REVISION."""
    import huggingface_hub as hub
    from huggingface_hub import errors
    from huggingface_hub.utils.tqdm import tqdm

    repository, _, revision = name.partition("@")
    wanted: dict[str, Any] = {"revision": revision or None, "allow_patterns": list(patterns)}

    class Silent(tqdm):  # type: ignore[misc]
        def __init__(self, *args: Any, **named: Any) -> None:
            super().__init__(*args, **named | {"disable": True})

    try:
        files = hub.snapshot_download(repository, dry_run=True, tqdm_class=Silent, **wanted)
        if (size := sum(x.file_size or 0 for x in files if x.will_download)) >= ANNOUNCED_BYTES:
            announce(f"Downloading hf:{name}, {size / 1e6:,.0f} MB. This happens once.")
        bars = None if size >= ANNOUNCED_BYTES else Silent
        return Path(hub.snapshot_download(repository, tqdm_class=bars, **wanted))
    except Exception as error:  # The hub's client, its HTTP library and the disk each have theirs.
        try:
            return Path(hub.snapshot_download(repository, local_files_only=True, **wanted))
        except (OSError, ValueError):
            cause = error.__cause__ if isinstance(error, errors.DryRunError) else error
        status = getattr(getattr(cause, "response", None), "status_code", None)
        if status in (401, 403, 404) or isinstance(error, errors.HFValidationError):
            raise InputError(
                f"hf:{name}: is neither a folder nor a model that the hub offers you. "
                "Check the name or, for a private model, log in with: hf auth login"
            ) from error
        reason = str(cause or error).strip().partition("\n")[0].partition(". ")[0]
        raise InputError(
            f"hf:{name}: can't be downloaded ({reason:.120}). Connect to the network and try "
            "again, give a folder that holds it as hf:FOLDER, or use classic."
        ) from error
