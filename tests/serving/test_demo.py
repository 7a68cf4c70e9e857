"""The page, in a real browser. Files are dropped by the browser itself, as a user's would be."""

import codecs
import csv
import threading

import pytest
import requests
import uvicorn
from playwright.sync_api import expect
from transformers import pipeline

from transformers_grit import GritProcessor
from transformers_grit.serving.access import Access
from transformers_grit.serving.demo import create_app, listen


@pytest.fixture(scope="module")
def captioner(make_model, tiny_processor):
    processor = GritProcessor(
        tiny_processor.image_processor, tiny_processor.tokenizer.with_words(["'s", "t", "shirt"])
    )
    model = make_model(vocab_size=len(processor.tokenizer))
    model.generation_config.update(min_new_tokens=4, max_new_tokens=4)
    return pipeline("image-to-text", model=model, processor=processor, device="cpu", sentence=True)


@pytest.fixture(scope="module")
def address(captioner):
    with listen("127.0.0.1", 0) as listener:
        app = create_app(captioner.model, captioner.processor, Access())
        server = uvicorn.Server(uvicorn.Config(app, log_config=None))
        thread = threading.Thread(target=server.run, args=[[listener]])
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread.start()
        yield address
        server.should_exit = True
        thread.join()


@pytest.fixture(params=[1280, 390])
def page(request, open_page, address):
    page, errors = open_page(address, request.param), []
    page.on("pageerror", lambda error: errors.append(error))
    expect(page.get_by_role("status")).to_have_text("Captioned 1 of 1.")
    yield page
    page.close()
    assert not errors


def drop(page, *paths, x=200, y=200):
    browser, data = (
        page.context.new_cdp_session(page),
        {"items": [], "files": [*map(str, paths)], "dragOperationsMask": 1},
    )
    for step in ("dragEnter", "dragOver", "drop"):
        browser.send("Input.dispatchDragEvent", {"type": step, "x": x, "y": y, "data": data})


def test_drops_replace_each_other_and_all_captions_download(page, captioner, pictures, tmp_path):
    notes, *photos = paths = [tmp_path / name for name in ("<b>notes.txt", "=a.tiff", "b.png")]
    notes.write_text("no picture")
    for picture, path in zip(pictures, photos, strict=False):
        picture.save(path)
    texts = [captioner(picture)[0]["generated_text"] for picture in pictures[:2]]

    drop(page, notes)
    expect(page.get_by_role("alert")).to_have_text("<b>notes.txt has no caption: it is not a picture.")
    expect(page.locator("#photo")).to_be_visible()
    drop(page, photos[1], x=5, y=790)
    expect(page.locator("#photo")).to_have_js_property("naturalWidth", pictures[1].width)
    expect(page.locator("#caption")).to_have_text(texts[1])
    expect(page.get_by_role("alert")).to_be_hidden()

    drop(page, *paths)
    expect(page.get_by_role("status")).to_have_text("Captioned 2 of 3.")
    page.get_by_role("button", name="=a.tiff").press("Enter")
    expect(page.locator("#caption")).to_have_text(texts[0])
    with page.expect_download() as download:
        page.get_by_role("button", name="Download").click()
    assert download.value.path().read_bytes().startswith(codecs.BOM_UTF8)
    rows = csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines())
    assert [(row["image"], row["caption"]) for row in rows] == [("./=a.tiff", texts[0]), ("b.png", texts[1])]


def test_a_word_shows_its_box_and_numbers_stay_whole(page, captioner, pictures, tmp_path):
    pictures[1].resize((1400, 2200)).save(path := tmp_path / "tall.png")
    drop(page, path)
    expect(page.locator("#photo")).to_have_js_property("naturalHeight", 1280)
    page.locator("summary").click()
    page.locator("#words button").last.click()
    for part in ("#photo", "#caption", "#boxes .lit"):
        expect(page.locator(part)).to_be_in_viewport(ratio=0.99)
    [caption] = captioner(str(path), output_words=True, output_scores=True)
    box, photo, lit = caption["words"][-1]["box"], *(page.locator(part).bounding_box() for part in ("#photo", ".lit"))
    assert lit["x"] - photo["x"] == pytest.approx(box["xmin"] * photo["width"] / 1400, abs=1)
    assert lit["y"] - photo["y"] == pytest.approx(box["ymin"] * photo["height"] / 2200, abs=1)
    expect(page.locator("#words td").last).to_have_text(", ".join(map(str, box.values())))
    expect(page.locator("#captions td").nth(1)).to_have_text(f"{caption['score']:.2f}")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")

    page.locator("#caption button").first.focus()
    page.keyboard.press("Tab")
    expect(page.locator("#caption button").nth(1)).to_have_attribute("aria-pressed", "true")


def test_options_shape_the_caption_and_a_wrong_one_is_explained(page):
    def enter(label, text):
        page.get_by_label(label).fill(text)
        page.keyboard.press("Enter")

    before = page.locator("#caption").inner_text()
    enter("Start with", "a zebra")
    expect(page.get_by_role("alert")).to_contain_text("The model doesn't know “zebra”")
    expect(page.get_by_role("alert")).to_be_in_viewport()
    expect(page.locator("#caption")).to_have_text(before)

    page.get_by_label("Write a sentence").uncheck()
    page.get_by_label("Put first").fill("<i>ohwx</i>")
    page.get_by_label("Must mention").fill("Rex, grass")
    enter("Start with", "a dog's t-shirt")
    for text in ("<i>ohwx</i> a dog's t-shirt ", "Rex", "grass"):
        expect(page.locator("#caption")).to_contain_text(text)
    enter("Leave out", "circle cat")
    expect(page.get_by_role("alert")).to_contain_text("not its words: 'circle cat'")
    enter("Leave out", "grass")
    expect(page.get_by_role("alert")).to_contain_text("'grass' is both mentioned and excluded")


@pytest.mark.parametrize(
    "options",
    [r'{"text": "\ud800"}', r'{"trigger": "a\udc00"}', r'{"mention": ["\udfff"]}', r'{"\ud800": 1}', "[" * 2000],
    ids=range(5),
)
def test_options_that_are_no_text_are_refused(address, options):
    response = requests.put(f"{address}/caption", b"", params={"options": options})
    assert (response.status_code, "not valid JSON" in response.json()["error"]) == (400, True)


def test_a_port_that_is_taken_is_named():
    with listen("127.0.0.1", 0) as taken, pytest.raises(OSError, match="is in use"):
        listen("127.0.0.1", taken.getsockname()[1])
