"""Download model files from the Hugging Face hub."""

from pathlib import Path

from multiagent.records.errors import ConfigError

MAX_ETAG_TIMEOUT_SECONDS = 86_400


def fetch_file(repository: str, file: str) -> Path:
    """Return one file of a model directory or hub repository. A cached file costs no network call."""
    from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache

    if Path(repository, file).is_file():
        return Path(repository, file)
    # httpcore2 raises OverflowError for a timeout beyond poll()'s 32-bit milliseconds. $HF_HUB_ETAG_TIMEOUT overrides
    # the `etag_timeout` argument, so the constant that holds it is clamped instead.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_ETAG_TIMEOUT_SECONDS)
    try:
        cached_path = try_to_load_from_cache(repository, file)
        return Path(cached_path if isinstance(cached_path, str) else hf_hub_download(repository, file))
    except Exception as error:  # the hub's exceptions and its HTTP library's have no common base class
        raise _create_error(f"{file} of {repository!r}", error) from error


def list_files(repository: str) -> list[str]:
    from huggingface_hub import list_repo_files

    try:
        return sorted(list_repo_files(repository))
    except Exception as error:
        raise _create_error(f"the model {repository!r}", error) from error


def _create_error(resource: str, error: Exception) -> ConfigError:
    cause = str(error).partition("\n")[0]
    return ConfigError(f"cannot get {resource}: {cause} Check the name and the network.")
