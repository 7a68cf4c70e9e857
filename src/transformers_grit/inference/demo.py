"""The page of `grit demo`."""

import html
from pathlib import Path
from typing import Any

import gradio as gr

from ..hub.bundled import SAMPLE_PHOTO
from ..model.downloads import MAX_DOWNLOAD_BYTES
from ..model.drawing import draw_words
from ..model.pipeline_grit import GritCaptioningPipeline

NUM_CAPTIONS = 5
CACHE_SECONDS = 3600
INTRODUCTION = """# GRIT · {name}
Drop a photo. Click a caption to see its words, and a word to see its box alone. A box is the region that the model
attended to most. It shows where the model looked, and need not be what the word names."""


def _word_rows(caption: dict[str, Any]) -> list[list[Any]]:
    return [
        [word["word"], f"{word['probability']:.2f}", ", ".join(map(str, (word["box"] or {}).values()))]
        for word in caption["words"]
    ]


def build_page(model: Any, processor: Any) -> gr.Blocks:
    captioner = GritCaptioningPipeline(model, processor=processor, device=model.device, output_scores=True, draw=True)

    def caption(path: str | None, prefix: str) -> tuple[Any, ...]:
        if path is None:
            return None, None, None, None
        try:
            captions = captioner(path, text=prefix, num_return_sequences=NUM_CAPTIONS)
        except (OSError, ValueError) as error:
            gr.Warning(html.escape(str(error).replace(path, Path(path).name)), title="No caption")
            return None, None, None, None
        rows = [[each["generated_text"], f"{each['score']:.2f}"] for each in captions]
        return captions[0]["image"], rows, _word_rows(captions[0]), (path, captions, captions[0])

    def choose_caption(state: Any, event: gr.SelectData) -> tuple[Any, ...]:
        path, captions, _ = state
        chosen = next(each for each in captions if each["generated_text"] == event.row_value[0])
        return chosen["image"], _word_rows(chosen), (path, captions, chosen)

    def choose_word(state: Any, event: gr.SelectData) -> Any:
        path, _, chosen = state
        picked = event.index[0]
        return draw_words(path, [w if i == picked else w | {"box": None} for i, w in enumerate(chosen["words"])])

    with gr.Blocks(title="GRIT", analytics_enabled=False, delete_cache=(CACHE_SECONDS, CACHE_SECONDS)) as page:
        gr.Markdown(INTRODUCTION.format(name=Path(model.name_or_path).name))
        state = gr.State()
        with gr.Row():
            with gr.Column():
                # gr.Image would decode the photo its own way, and can't take every format.
                photo = gr.File(label="Photo", height=140)
                prefix = gr.Textbox(label="Start the caption with (press Enter)")
                sample = gr.Button("Try the sample photo")
                captions = gr.Dataframe(
                    headers=["caption", "score"],
                    column_widths=["80%", "20%"],
                    interactive=False,
                    wrap=True,
                    elem_id="captions",
                )
                words = gr.Dataframe(headers=["word", "probability", "box"], interactive=False, elem_id="words")
            drawing = gr.Image(label="Words and their boxes", format="png", interactive=False, elem_id="drawing")
        sample.click(lambda: str(SAMPLE_PHOTO), outputs=photo)
        gr.on([photo.change, prefix.submit], caption, [photo, prefix], [drawing, captions, words, state])
        captions.select(choose_caption, state, [drawing, words, state])
        words.select(choose_word, state, drawing)
    return page


def launch(model: Any, processor: Any, host: str = "127.0.0.1", port: int | None = None) -> gr.Blocks:
    """Start serving in a thread."""
    page = build_page(model, processor)
    page.launch(
        server_name=host,
        server_port=port,
        share=False,
        prevent_thread_lock=True,
        max_file_size=MAX_DOWNLOAD_BYTES,
        allowed_paths=[str(SAMPLE_PHOTO)],
        theme=gr.themes.Default(font=["system-ui", "sans-serif"], font_mono=["monospace"]),  # no fonts from the web
        footer_links=[],
    )
    return page
