"""Turns off the hub's uploads and the experiment trackers, in ways that let a script go on."""

from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import Any

from ai_foundations.virtual.patching import Patches

_HUB = "an upload to the Hugging Face Hub"
_COMMITS = (
    *("create_commit", "upload_file", "upload_folder", "upload_large_folder"),
    *("preupload_lfs_files", "delete_file", "delete_folder"),
)
_PUSHERS = {
    "datasets.arrow_dataset": "Dataset",
    "datasets.dataset_dict": "DatasetDict",
    "huggingface_hub.hub_mixin": "ModelHubMixin",
    "huggingface_hub.repocard": "RepoCard",
    "transformers.modeling_utils": "PreTrainedModel",
    "transformers.utils.hub": "PushToHubMixin",
}
_OFFLINE = {
    "CLEARML_OFFLINE_MODE": "1",
    "COMET_START_ONLINE": "0",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_ALLOW_FILE_STORE": "true",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "NEPTUNE_MODE": "debug",
    "SWANLAB_MODE": "disabled",
    "WANDB_ERROR_REPORTING": "false",
    "WANDB_MODE": "disabled",
}


class Services:
    def __init__(self, patches: Patches, held_back: Callable[[str], None], folder: Path) -> None:
        self._patches, self._held_back, self._folder = patches, held_back, folder

    def stop_uploads(self) -> None:
        self._patches.on_import("huggingface_hub.constants", self._without_xet)
        self._patches.on_import("huggingface_hub.hf_api", self._hub)
        for module, owner in _PUSHERS.items():
            self._patches.on_import(module, partial(self._pusher, owner))

    def stop_trackers(self) -> None:
        self._patches.set_environment(**_OFFLINE)
        self._patches.on_import("wandb", self._wandb)
        self._patches.on_import("mlflow.tracking._tracking_service.utils", self._mlflow)

    def _pusher(self, owner: str, module: Any) -> None:
        self._patches.wrap(
            getattr(module, owner), "push_to_hub", lambda *args, **kwargs: self._held_back(_HUB)
        )

    def _without_xet(self, constants: Any) -> None:
        """Xet is compiled code, which would upload and write files by itself."""
        if hasattr(constants, "HF_HUB_DISABLE_XET"):
            self._patches.set(constants, "HF_HUB_DISABLE_XET", True)

    def _hub(self, hub: Any) -> None:
        def create_repo(_: Any, api: Any, repo_id: str, **options: Any) -> Any:
            self._held_back(_HUB)
            name = repo_id if "/" in repo_id else f"user/{repo_id}"
            return hub.RepoUrl(f"{api.endpoint}/{name}", endpoint=api.endpoint)

        def commit(_: Any, api: Any, *args: Any, **options: Any) -> Any:
            self._held_back(_HUB)
            info = hub.CommitInfo(f"{hub.constants.ENDPOINT}/user/model/commit/0", "", "", "0")
            future: Future[Any] = Future()
            future.set_result(info)
            return future if options.get("run_as_future") else info

        for name, replacement in {
            "create_repo": create_repo,
            **dict.fromkeys(_COMMITS, commit),
        }.items():
            if hasattr(hub.HfApi, name):
                self._patches.wrap(hub.HfApi, name, replacement)
                method = getattr(hub.api, name)  # the module's function is a method of `api`
                self._patches.wrap_everywhere(hub, name, partial(_instead, method))

    def _wandb(self, wandb: Any) -> None:
        def init(original: Any, *args: Any, **options: Any) -> Any:
            self._held_back("logs for Weights & Biases")
            return original(*args, **{**options, "mode": "disabled"})

        self._patches.wrap_everywhere(wandb, "init", init)
        self._patches.wrap_everywhere(wandb, "login", lambda *args, **kwargs: True)

    def _mlflow(self, tracking: Any) -> None:
        """Whichever store the script names, its runs go to one in the scratch folder."""

        def store(original: Any, *args: Any, **kwargs: Any) -> Any:
            self._held_back("logs for MLflow")
            return original((self._folder / "mlruns").as_uri())

        self._patches.wrap(tracking._tracking_store_registry, "get_store", store)


def _instead(replacement: Any, original: Any, *args: Any, **kwargs: Any) -> Any:
    return replacement(*args, **kwargs)
