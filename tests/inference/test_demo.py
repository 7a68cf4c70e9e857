"""The page, in a real browser."""

import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright
from transformers import pipeline

from transformers_grit.inference.demo import launch

PATIENCE = 60_000


@pytest.fixture
def page(make_model, tiny_processor, tmp_path, monkeypatch):
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("there is no chromium on PATH")
    monkeypatch.setenv("GRADIO_TEMP_DIR", str(tmp_path / "gradio"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    model = make_model()
    model.generation_config.update(min_new_tokens=3, max_new_tokens=3)
    app = launch(model, tiny_processor)
    assert app.local_url.startswith("http://127.0.0.1:")
    try:
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=chromium)
            page = browser.new_page(viewport={"width": 1280, "height": 1100})
            page.set_default_timeout(PATIENCE)
            expect.set_options(timeout=PATIENCE)
            page.route(lambda url: not url.startswith(app.local_url), lambda route: route.abort())
            page.goto(app.local_url)
            yield page, pipeline("image-to-text", model=model, processor=tiny_processor, device="cpu")
    finally:
        app.close()


def test_a_photo_gets_captions_scores_and_boxes(page, pictures, tmp_path):
    page, captioner = page
    Path(tmp_path / "broken.jpg").write_text("no picture")
    page.locator("input[type=file]").first.set_input_files(tmp_path / "broken.jpg")
    expect(page.get_by_text("broken.jpg is not a picture")).to_be_visible()

    page.get_by_label("Clear").first.click()
    pictures[0].save(tmp_path / "photo.tiff")
    page.locator("input[type=file]").first.set_input_files(tmp_path / "photo.tiff")
    captions = captioner(pictures[0], num_return_sequences=5, output_scores=True, output_words=True)
    for caption in captions:
        expect(page.locator("#captions")).to_contain_text(caption["generated_text"])
        expect(page.locator("#captions")).to_contain_text(f"{caption['score']:.2f}")
    expect(page.locator("#words")).to_contain_text(", ".join(map(str, captions[0]["words"][0]["box"].values())))

    drawing = page.locator("#drawing img")
    for table, text in [("#captions", captions[-1]["generated_text"]), ("#words", captions[-1]["words"][-1]["word"])]:
        before = drawing.get_attribute("src")
        page.locator(table).get_by_text(text, exact=True).last.click()
        expect(drawing).not_to_have_attribute("src", before)
