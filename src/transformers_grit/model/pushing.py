"""Two corrections to transformers' pushes, for the model, its processors and its pipelines."""

import os
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi

from .remote_code import code_file_names


def require_private(api: HfApi, repo_id: str) -> None:
    """The Hub ignores `private` for a repository that exists."""
    if not api.model_info(repo_id).private:
        raise ValueError(
            f"{repo_id} exists and is public, so nothing was sent. Make it private in its settings on the Hub, or "
            "push to another name."
        )


def _check_privacy(repo_id: str, options: dict[str, Any]) -> None:
    if options.get("private"):
        api = HfApi(token=options.get("token"))
        require_private(api, api.create_repo(repo_id, private=True, exist_ok=True).repo_id)


class GritPushMixin:
    """Comes before transformers' class among the bases."""

    def push_to_hub(self, repo_id: str, **options: Any) -> Any:
        """As in transformers, but with `private=True` nothing is sent to a public repository."""
        _check_privacy(repo_id, options)
        return super().push_to_hub(repo_id, **options)  # type: ignore[misc]

    def save_pretrained(self, save_directory: str | os.PathLike[str], *args: Any, **kwargs: Any) -> Any:
        save_directory = os.fspath(save_directory)
        if kwargs.get("push_to_hub"):
            _check_privacy(kwargs.get("repo_id", Path(save_directory).name), kwargs)
        return super().save_pretrained(save_directory, *args, **kwargs)  # type: ignore[misc]

    def _get_files_timestamps(self, working_dir: str | os.PathLike[str]) -> dict[str, float]:
        """Transformers does not push the files that are there before it saves, and our code is written first."""
        times, code = super()._get_files_timestamps(working_dir), code_file_names()  # type: ignore[misc]
        return {name: time for name, time in times.items() if name not in code}
