"""Pushes a run's best model to the Hub as it goes."""

import logging
from pathlib import Path

from ..model.publishing import Repository
from .recipe import HubOptions

logger = logging.getLogger(__name__)


class Publisher:
    """Without options it does nothing. With them, a missing token or right is an error now, and not hours later."""

    def __init__(self, options: HubOptions | None) -> None:
        self.repository = None if options is None else Repository(options.repo_id, options.private)

    def push_progress(self, folder: Path, message: str) -> None:
        try:
            if self.repository is not None:
                self.repository.commit(folder, message)
        except (OSError, ValueError) as error:
            logger.warning("%s Training goes on, and will push again.", error)

    def push_result(self, folder: Path) -> None:
        try:
            if self.repository is not None:
                logger.info("Pushed it: %s", self.repository.commit(folder, "End of training").commit_url)
        except OSError as error:
            raise OSError(f"{error} The trained model is safe, and `grit push {folder} REPO_ID` sends it.") from error
