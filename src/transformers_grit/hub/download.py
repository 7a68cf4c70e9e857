"""From a model's name to its folder: one of the authors' checkpoints, fetched and converted, or one of our own."""

import errno
import json
import logging
import shlex
import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock
from huggingface_hub import cached_assets_path

from ..bundled.models import BUNDLED_MODELS
from ..files import new_folder, require_unused
from . import releases
from .convert import FilePath, convert_release, save_model
from .fetching import fetch_checkpoint, fetch_vocabulary
from .model_card import CARD, build_card
from .release_files import read_name_table

logger = logging.getLogger(__name__)

# Says which model a folder holds, so that a second download has nothing to do.
RECEIPT = ".grit-download.json"


def download_model(
    name: str,
    output: FilePath | None = None,
    label_map: FilePath | None = None,
    attribute_names: FilePath | None = None,
) -> Path:
    """Write the model folder `output`, by default `./name`, unless it holds that model already.

    Args:
        name: One of `RELEASES` or `BUNDLED_MODELS`.
        label_map: A detector's class names, as JSON. `attribute_names` are those of its attributes.
    """
    release = releases.RELEASES.get(name)
    if release is None and name not in BUNDLED_MODELS:
        raise ValueError(
            f"There is no model {name!r}. Choose from {', '.join([*releases.RELEASES, *BUNDLED_MODELS])}."
        )
    if (label_map or attribute_names) and not (release and release.is_detector):
        raise ValueError(f"{name} is a captioner, which has no classes or attributes to name.")
    folder = Path(name if output is None else output).expanduser()
    tables = {kind: path for kind, path in {"classes": label_map, "attributes": attribute_names}.items() if path}
    names = {kind: sorted(map(list, read_name_table(path).items())) for kind, path in tables.items()}
    request = {"name": name, **names}

    with _with_advice(release, folder), _own_cache(name) as cache:
        if _is_done(folder, request):
            logger.info("%s holds %s already.", folder, name)
            return folder
        require_unused(folder)
        if release is None:
            _copy_bundled(name, folder, request)
        else:
            _fetch_and_convert(name, cache, folder, request, label_map, attribute_names)
    return folder


def _copy_bundled(name: str, folder: Path, request: dict) -> None:
    logger.info(BUNDLED_MODELS[name].terms)
    source = BUNDLED_MODELS[name].folder()
    _require_room({folder: _size(source)})
    with _writing(folder, request) as scratch:
        shutil.copytree(source, scratch, dirs_exist_ok=True)


def _fetch_and_convert(
    name: str, cache: Path, folder: Path, request: dict, label_map: FilePath | None, attribute_names: FilePath | None
) -> None:
    release, checkpoint = releases.RELEASES[name], cache / f"{name}.pth"
    logger.info(releases.TERMS)
    cache.mkdir(exist_ok=True)

    def require_room(to_fetch: int) -> None:
        _require_room({folder: release.folder_bytes, cache: to_fetch})

    # The checkpoint's size is not published. Until Drive tells it, count on the weights alone.
    require_room(0 if checkpoint.is_file() else max(release.folder_bytes - _size(cache), 0))
    vocab = None if release.is_detector else cache / "vocab.json"
    if vocab is not None:
        fetch_vocabulary(vocab)
    fetch_checkpoint(release.url, checkpoint, on_size=require_room)
    logger.info("Converting %s.", checkpoint.name)
    try:
        model, processor = convert_release(checkpoint, vocab, label_map, attribute_names)
    except ValueError as error:
        raise ValueError(f"{error}\nThe download is kept as {checkpoint}. Delete it to fetch it anew.") from error
    with _writing(folder, request) as scratch:
        save_model(model, processor, scratch)
        about = f", converted from the released checkpoint `{name}`. {releases.TERMS}"
        build_card(model.config, {}, about).save(scratch / CARD)
    shutil.rmtree(cache)
    if release.is_detector and not label_map:
        logger.info("The classes have numbers for names. %s has the file for --label-map.", releases.LABEL_MAP_PAGE)


@contextmanager
def _own_cache(name: str) -> Iterator[Path]:
    """Where a download stays until it is converted. A second process waits here, and then finds the work done."""
    downloads = cached_assets_path("transformers-grit", subfolder="downloads")
    with FileLock(downloads / f"{name}.lock"):
        yield downloads / name


@contextmanager
def _with_advice(release: releases.Release | None, folder: Path) -> Iterator[None]:
    """Add to a failure of the network or the disk what to do about it."""
    by_hand = "" if release is None else f" {_by_hand(release, folder)}"
    try:
        yield
    except ConnectionError as error:
        raise ConnectionError(f"{error}{by_hand}") from error
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise OSError(
            f"{error.strerror}. Free some space and run the command again: it goes on where it stopped. "
            f"HF_ASSETS_CACHE moves the download to another disk, and --output the model.{by_hand}"
        ) from error


def _by_hand(release: releases.Release, folder: Path) -> str:
    files, option = release.url, ""
    if not release.is_detector:
        files, option = f"{release.url} and {releases.VOCABULARY_URL}", " --vocab vocab.json"
    command = f"grit convert CHECKPOINT{option} --output {shlex.quote(str(folder))}"
    return f"Or download {files} in a browser, then run `{command}`."


@contextmanager
def _writing(folder: Path, request: dict) -> Iterator[Path]:
    with new_folder(folder) as scratch:
        yield scratch
        files = sorted(path.name for path in scratch.iterdir())
        (scratch / RECEIPT).write_text(json.dumps({"request": request, "files": files}), encoding="utf-8")


def _is_done(folder: Path, request: dict) -> bool:
    try:
        receipt = json.loads((folder / RECEIPT).read_bytes())
        done, files = dict(receipt["request"]), receipt["files"]
    except (OSError, ValueError, KeyError, TypeError):
        return False
    again = "Remove it, or choose another --output."
    if done.get("name") != request["name"]:
        raise FileExistsError(f"{folder} holds {done.get('name')}, not {request['name']}. {again}")
    if done | request != done:
        raise FileExistsError(f"{folder} holds {request['name']} without these names. {again}")
    if missing := [name for name in files if not (folder / name).exists()]:
        raise FileExistsError(f"{folder} has lost {', '.join(missing)} since it was downloaded. {again}")
    return True


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.iterdir())


def _require_room(needs: dict[Path, int]) -> None:
    """`needs` are bytes for folders that need not exist yet. Those on one disk add up."""
    by_disk: Counter[int] = Counter()
    for folder, size in needs.items():
        place = next(path for path in (folder.resolve(), *folder.resolve().parents) if path.exists())
        disk = place.stat().st_dev
        by_disk[disk] += size
        if (free := shutil.disk_usage(place).free) < by_disk[disk]:
            reason = f"The disk of {place} has {free / 1e6:,.0f} MB free, and {by_disk[disk] / 1e6:,.0f} MB are needed"
            raise OSError(errno.ENOSPC, reason)
