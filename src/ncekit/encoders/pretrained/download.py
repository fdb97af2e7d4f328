"""Finding a model's files in the cache of the Hugging Face hub, or else downloading them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from ncekit.errors import InputError, warn
from ncekit.progress import announce

ANNOUNCED_BYTES = 10**6
# How long the hub may take to answer: if the model can't run without it, and if it can.
TIMEOUT_SECONDS, SHORT_TIMEOUT_SECONDS = 10.0, 1.0
STAND_INS = dict.fromkeys(
    ("vocab.txt", "vocab.json", "merges.txt", "special_tokens_map.json"), "tokenizer.json"
) | {"processor_config.json": "preprocessor_config.json"}
"""Files that aren't needed where another one is present."""
Patterns = Sequence[str]


def fetch(
    name: str, patterns: Patterns, needed: Sequence[Patterns] = (), optional: Patterns = ()
) -> Path:
    """Return a folder with a model's files. If the cache has them, the network isn't used.

    Args:
        name: The model's name on the hub, which may end in @REVISION.
        patterns: The files to get, where the model has them.
        needed: Groups of files. A copy that another program cached, with no list of the model's
            files, is whole if it has one of each.
        optional: Files that the model can run without. The hub gets only a moment to offer them.
    """
    home, lacking = _cached(name, patterns)
    if home and lacking is None and all(_has(home, group) for group in needed):
        lacking = [] if _has(home, optional) else list(optional)
    if home and lacking == []:
        return home
    can_run = lacking is not None and set(lacking) <= set(optional)
    try:
        with _time_limit(SHORT_TIMEOUT_SECONDS if can_run else TIMEOUT_SECONDS):
            return _download(name, patterns)
    except Exception as error:  # The hub's client, its HTTP library and the disk each have theirs.
        if not (home and lacking and can_run):
            raise InputError(f"hf:{name}: {_explain(name, error)}") from error
    warn(f"hf:{name}: runs as it is on disk. Connect once, in case it has a {lacking[0]} too.")
    return home


def safetensors_revision(name: str) -> str | None:
    """Find the pull request in which the hub's own program converted a model's weights, if any."""
    from huggingface_hub import get_repo_discussions

    with suppress(Exception), _time_limit(TIMEOUT_SECONDS):
        found = get_repo_discussions(
            name.partition("@")[0], author="SFconvertbot", discussion_type="pull_request"
        )
        return next((str(x.git_reference) for x in found), None)
    return None


def _cached(name: str, patterns: Patterns) -> tuple[Path | None, list[str] | None]:
    """Return the model's folder in the cache, and the files that it lacks. None is unknown."""
    from huggingface_hub import errors, get_cached_repo_tree, try_to_load_from_cache

    repository, _, revision = name.partition("@")
    home = None
    with suppress(OSError, ValueError, errors.CachedRepoTreeNotFoundError):
        config = try_to_load_from_cache(repository, "config.json", revision=revision or None)
        if isinstance(config, str):
            home = Path(config).parent
            listed = [x.path for x in get_cached_repo_tree(repository, revision=home.name)]
            wanted = [x for x in listed if any(fnmatch(x, pattern) for pattern in patterns)]
            return home, [x for x in wanted if not _has(home, [x, STAND_INS.get(x, x)])]
    return home, None


def _has(home: Path, patterns: Patterns) -> bool:
    return any(file.is_file() for pattern in patterns for file in home.glob(pattern))


def _download(name: str, patterns: Patterns) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import tqdm

    class Silent(tqdm):  # type: ignore[misc]
        def __init__(self, *args: Any, **named: Any) -> None:
            super().__init__(*args, **named | {"disable": True})

    repository, _, revision = name.partition("@")
    wanted: dict[str, Any] = {"revision": revision or None, "allow_patterns": list(patterns)}
    files = snapshot_download(repository, dry_run=True, tqdm_class=Silent, **wanted)
    if (size := sum(x.file_size or 0 for x in files if x.will_download)) >= ANNOUNCED_BYTES:
        announce(f"Downloading hf:{name}, {size / 1e6:,.0f} MB. This happens once.")
    bars = None if size >= ANNOUNCED_BYTES else Silent
    return Path(snapshot_download(repository, tqdm_class=bars, **wanted))


@contextmanager
def _time_limit(seconds: float) -> Iterator[None]:
    """Limit the wait for the hub's list of files, for which its client has no limit."""
    from huggingface_hub import get_session

    def limit(request: Any) -> None:
        if (waits := request.extensions["timeout"])["read"] is None:
            request.extensions["timeout"] = dict.fromkeys(waits, seconds)

    (hooks := get_session().event_hooks["request"]).append(limit)
    try:
        yield
    finally:
        hooks.remove(limit)


def _explain(name: str, error: BaseException) -> str:
    """Give the cause of a failed download, and its remedy."""
    from huggingface_hub import errors

    while isinstance(error, errors.DryRunError | errors.LocalEntryNotFoundError):
        if error.__cause__ is None:
            break
        error = error.__cause__
    repository, _, revision = name.partition("@")
    if isinstance(error, errors.GatedRepoError):
        return (
            f"is gated. Accept its terms at https://huggingface.co/{repository}, "
            "and then log in with: hf auth login"
        )
    if isinstance(error, errors.RevisionNotFoundError):
        return f"has no revision {revision or 'main'!r}. After the @, give a commit, branch or tag."
    if isinstance(error, errors.OfflineModeIsEnabled):
        return "isn't on disk, and HF_HUB_OFFLINE forbids a download. Unset it, or use classic."
    status = getattr(getattr(error, "response", None), "status_code", None)
    if status in (401, 403, 404) or isinstance(error, errors.HFValidationError):
        parts = "name and the revision" if revision else "name"
        return (
            "is neither a folder nor a model that the hub offers you. "
            f"Check the {parts} or, for a private model, log in with: hf auth login"
        )
    reason = str(error).strip().partition("\n")[0].partition(". ")[0] or type(error).__name__
    return (
        f"can't be downloaded ({reason:.120}). Connect to the network and try again, "
        "give a folder that holds it as hf:FOLDER, or use classic."
    )
