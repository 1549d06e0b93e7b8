"""Fetching a model's config from the Hugging Face Hub, and none of its weights."""

from pathlib import Path

from ai_foundations.replay.models.presets import PRESETS
from ai_foundations.utils.errors import InputError, nearest

_FILE = "config.json"
QUANT_FILE = "hf_quant_config.json"


def download_config(model_id: str, limit: int) -> Path:
    """The local copy of a hub model's config.json, which may hold at most `limit` bytes."""
    try:
        import huggingface_hub as hub
    except ImportError:
        problem = (
            f"{model_id} is not a folder here, and reading it as a hub id needs the [hub] extra: "
            "`pip install huggingface_hub`."
        )
        raise _refusal(model_id, problem) from None
    try:
        # Asked first, since the download itself retries for half a minute when the hub is down.
        size = hub.get_hf_file_metadata(hub.hf_hub_url(model_id, _FILE)).size or 0
        if size <= limit:
            _download_quant_file(model_id, limit)
            return Path(hub.hf_hub_download(model_id, _FILE))
        problem = f"The config.json of {model_id} is too large to be a model's config."
    except Exception as error:  # the client's HTTP library differs between its versions
        if cached := _cached(model_id):
            return cached
        problem = _problem(model_id, error)
    raise _refusal(model_id, problem)


def _download_quant_file(model_id: str, limit: int) -> None:
    """Puts ModelOpt's file beside the config, if the model has one."""
    import huggingface_hub as hub
    from huggingface_hub.errors import HfHubHTTPError

    try:
        size = hub.get_hf_file_metadata(hub.hf_hub_url(model_id, QUANT_FILE)).size or 0
    except HfHubHTTPError as error:
        if error.response.status_code in (403, 404):  # a mirror may refuse what it does not have
            return
        raise
    if size <= limit:
        hub.hf_hub_download(model_id, QUANT_FILE)


def _cached(model_id: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    try:
        path = try_to_load_from_cache(model_id, _FILE)
    except (OSError, ValueError):
        return None
    return Path(path) if isinstance(path, str) else None


def _problem(model_id: str, error: Exception) -> str:
    from huggingface_hub import errors

    if isinstance(error, errors.GatedRepoError):
        return f"{model_id} is gated. Accept its licence on the hub, then run `hf auth login`."
    if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
        return (
            f"The hub has no model called {model_id}. Check the spelling, "
            "or run `hf auth login` if it is private."
        )
    if isinstance(error, errors.RemoteEntryNotFoundError):
        return f"{model_id} has no config.json. For a GGUF or an adapter, name its base model."
    if isinstance(error, OSError) and error.filename:
        return f"The hub's cache cannot be written at {error.filename}: {error.strerror}."
    return (
        f"The hub cannot be reached ({type(error).__name__}), and {model_id} is not cached. "
        "Are you offline?"
    )


def _refusal(model_id: str, problem: str) -> InputError:
    preset = nearest(model_id.partition("/")[2], PRESETS)
    way_out = f", or use a preset such as `{preset}`" if preset else ""
    return InputError(f"{problem} You can also give the path of its config.json{way_out}.")
