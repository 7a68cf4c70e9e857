"""The manual's snippets run, and the links of every page lead somewhere.

A page's snippets run in order, in this process, in a folder with the files that they name. Tiny models stand in for
the authors'. A comment `<!-- not run: REASON -->` on the line above a snippet leaves it out.
"""

import csv
import importlib
import re
import shlex
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from pathlib import Path

import datasets
import evaluate
import pytest
import uvicorn
from hub_server import USER, serving_hub
from huggingface_hub import hf_hub_download
from PIL import Image

from transformers_grit.bundled.models import SAMPLE_PHOTO, BundledModel, default_model
from transformers_grit.hub.revisions import REVISIONS
from transformers_grit.model.adapters import NAMED_BASES

ROOT = Path(__file__).parents[1]
MANUAL = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]
FOLDERS = ("benchmarks", "docs", "examples", "hub_configs", "scripts", "src", "tests")
PAGES = sorted([*ROOT.glob("*.md"), *(page for folder in FOLDERS for page in (ROOT / folder).rglob("*.md"))])
BLOCK = re.compile(r"^(<!-- not run: [^\n]+ -->\n)?```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
NOT_CODE = ("text", "csv")
# These would take minutes with the default model, so a tiny one takes its place.
COSTLY = re.compile(r"\bgrit (train|merge|export|serve|demo)\b|\btrain\(")
PUSHES = re.compile(r"\bgrit push\b|push_to_hub\(")
SERVER = "localhost:8000"


def name_of(page):
    return str(page.relative_to(ROOT))


def snippets_of(page):
    """Each one's language and code. A shell's snippet counts as one for each command."""
    for reason, language, code in BLOCK.findall(page.read_text(encoding="utf-8")):
        if not reason and language not in NOT_CODE:
            parts = code.replace("\\\n", "").splitlines() if language == "bash" else [code]
            yield from ((language, part) for part in parts)


def prose_of(page):
    return BLOCK.sub("", page.read_text(encoding="utf-8"))


def broken_links(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose_of(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            yield link


def anchors_of(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.+)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_a_missing_file_or_heading_is_noticed(tmp_path):
    (page := tmp_path / "a.md").write_text("# It's `here`\n[1](#its-here) [2](a.md#there) [3](b.md) [4](a.md)\n")
    assert list(broken_links(page)) == ["a.md#there", "b.md"]


def test_a_comment_leaves_out_only_the_next_snippet(tmp_path):
    left_out = "<!-- not run: why -->\n```bash\nno\n```\n"
    (page := tmp_path / "a.md").write_text(f"{left_out}```bash\na \\\nb\nc\n```\n{left_out}")
    assert list(snippets_of(page)) == [("bash", "a b"), ("bash", "c")]


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    assert list(broken_links(page)) == []


def test_the_readme_links_to_every_page():
    readme = prose_of(ROOT / "README.md")
    assert [name_of(page) for page in MANUAL[1:] if f"]({name_of(page)})" not in readme] == []


@pytest.fixture(scope="module")
def towers():
    try:
        for tower in default_model().towers:
            hf_hub_download(tower, "model.safetensors", revision=REVISIONS[tower])
    except OSError as error:
        pytest.skip(f"the Hub can't be reached: {error}")


def write_photos(folder, colours, captioned=False):
    Path(folder).mkdir()
    for colour in colours:
        Image.new("RGB", (64, 48), colour).save(f"{folder}/{colour}.jpg")
    if captioned:
        with Path(folder, "captions.csv").open("w", newline="") as file:
            csv.writer(file).writerows([("image", "caption"), *((f"{c}.jpg", f"a {c} square") for c in colours)])


@pytest.fixture
def users_folder(tmp_path, monkeypatch, tiny_folder, detector_folder, box_data):
    """The current folder, with few photos, since the default model is slow."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(SAMPLE_PHOTO, "photo.jpg")
    for name in ("photos", "Pictures", "dataset"):
        Path(name).mkdir()
        shutil.copy(SAMPLE_PHOTO, name)
    write_photos("my-photos", ["red", "green", "blue", "yellow", "white", "black"], captioned=True)
    write_photos("held-out", ["pink", "brown"], captioned=True)
    for name, folder in {"grit-coco": tiny_folder, "grit-detector": detector_folder, "coco": box_data}.items():
        shutil.copytree(folder, name)
    monkeypatch.syspath_prepend(tmp_path / "exported")
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.syspath_prepend(tmp_path / "modules")
    monkeypatch.delitem(sys.modules, "transformers_modules", raising=False)
    for library in (datasets, evaluate):
        monkeypatch.setattr(library.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    yield
    monkeypatch.chdir(ROOT)
    shutil.rmtree(tmp_path)  # it may hold copies of the default model


@pytest.fixture
def servers(monkeypatch):
    """The addresses of the servers that commands have started. Each runs in a thread, on a free port."""
    addresses, run, on_sigterm = [], uvicorn.Server.run, signal.getsignal(signal.SIGTERM)
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def start(server, sockets=None):
        server.config.port = 0
        (thread := threading.Thread(target=run, args=(server,))).start()
        stack.callback(thread.join)
        stack.callback(setattr, server, "should_exit", True)
        while not server.started:
            assert thread.is_alive()
            time.sleep(0.01)
        addresses.append(f"127.0.0.1:{server.servers[0].sockets[0].getsockname()[1]}")

    monkeypatch.setattr(uvicorn.Server, "run", start)
    with ExitStack() as stack:
        yield addresses
    signal.signal(signal.SIGTERM, on_sigterm)


def run_command(line, grit):
    program, *arguments = shlex.split(line.partition(" > ")[0].replace("~/", ""), comments=True)
    if program == "grit":  # two steps show that a run works
        result = grit(*arguments, *(["--max-steps", 2] if arguments[0] == "train" else []))
        assert not result.error, f"{line}\n{result.err}"
        return
    command = {"python": [sys.executable], "curl": ["curl", "--fail"]}[program]
    if not shutil.which(command[0]):
        pytest.skip(f"there is no {program} on PATH")
    result = subprocess.run([*command, *arguments], capture_output=True, text=True)
    assert result.returncode == 0 and result.stdout, f"{line}\n{result.stderr}"


@pytest.mark.usefixtures("towers", "users_folder")
@pytest.mark.parametrize("page", [page for page in MANUAL if any(snippets_of(page))], ids=name_of)
def test_snippets_run(page, grit, servers, names_folder, tmp_path):
    variables = {}
    for language, code in snippets_of(page):
        with ExitStack() as stack:
            if COSTLY.search(code):
                patch = stack.enter_context(pytest.MonkeyPatch.context())
                patch.setattr(BundledModel, "folder", lambda _: names_folder)
                patch.setitem(NAMED_BASES, default_model().name, lambda: names_folder)
            if PUSHES.search(code):
                stack.enter_context(serving_hub(tmp_path / "hub-home"))
                code = code.replace("you/", f"{USER}/")
            if SERVER in code:
                code = code.replace(SERVER, servers[-1])

            if language == "bash":
                run_command(code, grit)
            elif language == "yaml":  # its first line is a comment with its name
                Path(code.split()[1]).write_text(code, encoding="utf-8")
            else:
                assert language == "python", f"{page} has a block that names no known language"
                importlib.invalidate_caches()  # a command may have written a module
                exec(compile(code, f"a snippet of {name_of(page)}", "exec"), variables)
