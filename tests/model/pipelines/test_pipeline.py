import copy
import functools
import http.server
import io
import logging
import socket
import threading

import datasets
import numpy as np
import pytest
import torch
from transformers import pipeline
from transformers.pipelines.pt_utils import KeyDataset

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(scope="module")
def model(make_model):
    model = make_model(seed=1)
    model.generation_config.min_new_tokens = 3  # a random model's best caption is the empty one
    return model


@pytest.fixture(scope="module")
def captioner(model, tiny_processor):
    return pipeline("image-to-text", model=model, processor=tiny_processor, device="cpu", max_new_tokens=6)


@pytest.fixture(scope="module")
def generate(model, tiny_processor):
    """The result that the pipeline owes for one picture, from the model itself."""

    def run(picture, text=None, model=model, **options):
        inputs = tiny_processor(images=picture, text=text, return_tensors="pt")
        sequences = model.generate(**inputs, **{"max_new_tokens": 6} | options)
        return [{"generated_text": text} for text in tiny_processor.batch_decode(sequences, skip_special_tokens=True)]

    return run


@pytest.fixture(scope="module")
def expected(generate, pictures):
    results = [generate(picture) for picture in pictures]
    assert len({result[0]["generated_text"] for result in results}) > 1, "a mix-up of pictures would go unseen"
    return results


@pytest.fixture(scope="module")
def paths(pictures, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pictures")
    for index, picture in enumerate(pictures):
        picture.save(folder / f"{index}.png")
    return sorted(folder.iterdir())


@pytest.fixture(scope="module")
def dataset(paths):
    columns = {"image": [str(path) for path in paths], "text": ["a dog"] * len(paths)}
    return datasets.Dataset.from_dict(columns).cast_column("image", datasets.Image())


@pytest.fixture(scope="module")
def site(paths):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=paths[0].parent)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("options", [{}, {"trust_remote_code": False, "local_files_only": True}])
def test_a_folder_captions_with_its_own_search_and_in_silence(tiny_folder, make_model, generate, pictures, options):
    log = io.StringIO()
    handler = logging.StreamHandler(log)
    logging.getLogger("transformers").addHandler(handler)
    try:
        result = pipeline("image-to-text", model=tiny_folder, device="cpu", **options)(pictures[0], min_new_tokens=20)
    finally:
        logging.getLogger("transformers").removeHandler(handler)
    search = {"model": make_model(), "min_new_tokens": 20, "max_new_tokens": 20}
    assert result == generate(pictures[0], num_beams=5, **search) != generate(pictures[0], num_beams=1, **search)
    assert not log.getvalue()


def test_one_picture_in_any_form(captioner, pictures, paths, dataset, site, expected):
    path, picture = paths[1], pictures[1]
    for form in (path, str(path), f"{site}/1.png", path.read_bytes(), picture, np.asarray(picture), dataset[1]):
        assert captioner(form) == expected[1]
    assert captioner(images=picture) == expected[1]


def test_a_url_that_fails_is_named(captioner, site):
    with pytest.raises(OSError, match=r"absent\.png.*404"):
        captioner(f"{site}/absent.png")
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(OSError, match=r"slow\.png"):
        captioner(f"http://127.0.0.1:{silent.getsockname()[1]}/slow.png", timeout=0.05)


COLLECTIONS = {
    "list": lambda paths, dataset: paths,
    "tuple": lambda paths, dataset: tuple(paths),
    "generator": lambda paths, dataset: (path for path in paths),
    "map": lambda paths, dataset: map(str, paths),
    "dataset": lambda paths, dataset: dataset,
    "column": lambda paths, dataset: dataset["image"],
    "other column name": lambda paths, dataset: dataset.rename_column("image", "photo"),
    "undecoded": lambda paths, dataset: dataset.cast_column("image", datasets.Image(decode=False)),
    "key": lambda paths, dataset: KeyDataset(dataset, "image"),
    "stream": lambda paths, dataset: dataset.to_iterable_dataset(),
    "key of stream": lambda paths, dataset: KeyDataset(dataset.to_iterable_dataset(), "image"),
}


@pytest.mark.parametrize("form", COLLECTIONS)
def test_batches_of_mixed_sizes_give_each_picture_its_own_caption(captioner, paths, dataset, expected, form):
    assert list(captioner(COLLECTIONS[form](paths, dataset), batch_size=3)) == expected


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize("form", ["dataset", "generator"])
def test_workers_neither_repeat_nor_reorder(captioner, paths, dataset, expected, form):
    assert list(captioner(COLLECTIONS[form](paths, dataset), batch_size=2, num_workers=2)) == expected


def test_results_of_a_data_set_have_its_length_and_a_stream_is_read_lazily(captioner, dataset, paths, expected):
    assert len(captioner(dataset, batch_size=3)) == len(dataset)
    stream = iter(paths)
    assert next(captioner(stream, batch_size=2)) == expected[0]
    assert list(stream) == paths[2:]


def test_nothing_in_nothing_out(captioner, dataset):
    assert captioner([]) == list(captioner(iter([]))) == list(captioner(dataset.select([]))) == []


def test_generation_options_reach_the_model_either_way(captioner, generate, pictures):
    options = {"num_beams": 3, "num_return_sequences": 2, "max_new_tokens": 3}
    wanted = [generate(picture, **options) for picture in pictures]
    assert len(wanted[0]) == 2
    assert captioner(pictures, batch_size=3, **options) == wanted
    assert captioner(pictures, batch_size=3, generate_kwargs=options) == wanted


def test_a_prefix_starts_the_caption(captioner, generate, pictures):
    wanted = generate(pictures[0], "two red")
    assert wanted[0]["generated_text"].startswith("two red")
    assert captioner(pictures[0], text="Two red") == captioner(pictures[0], prompt="two red") == wanted
    assert captioner({"images": pictures[0], "text": "two red"}) == wanted


def test_each_picture_can_have_its_own_prefix(captioner, generate, pictures):
    prefixes = ["a big dog", "", "two", "the cat"]
    wanted = [generate(picture, prefix) for picture, prefix in zip(pictures, prefixes, strict=True)]
    assert captioner(pictures, text=prefixes, batch_size=4) == wanted


def test_scores_are_the_beam_searchs_own(captioner, model, tiny_processor, pictures):
    inputs = tiny_processor(images=pictures[0], return_tensors="pt")
    wanted = model.generate(**inputs, max_new_tokens=6, num_return_sequences=3, return_dict_in_generate=True)
    result = captioner(pictures[0], num_return_sequences=3, output_scores=True)
    assert [caption["score"] for caption in result] == pytest.approx(wanted.sequences_scores.tolist(), abs=1e-4)


def test_a_sampled_caption_is_scored_like_a_searched_one(model, tiny_processor, pictures):
    # With <eos> made likelier, captions end at different steps, and padding must not count.
    model = copy.deepcopy(model)
    model.generation_config.min_new_tokens = 0
    model.lm_head.bias = torch.nn.Parameter(torch.zeros(model.config.vocab_size))
    captioner = pipeline("image-to-text", model=model, processor=tiny_processor, output_scores=True, batch_size=4)
    prefixes = ["a big dog", "", "two", "the cat"]
    for bias in torch.arange(0, 8, 0.5):
        model.lm_head.bias.data[model.config.eos_token_id] = bias
        greedy = captioner(pictures, text=prefixes, num_beams=1, max_new_tokens=6)
        new_words = {
            len(c["generated_text"].split()) - len(p.split()) for [c], p in zip(greedy, prefixes, strict=True)
        }
        if len(new_words) > 1:
            break
    assert len(new_words) > 1
    sampled = captioner(pictures, text=prefixes, do_sample=True, top_k=1, max_new_tokens=6)
    assert sampled == [[caption | {"score": pytest.approx(caption["score"], abs=1e-3)}] for [caption] in greedy]


def test_an_emotion_model_names_each_pictures_emotion(make_model, tiny_processor, pictures):
    model = make_model(grid_class_token=True, emotions=["awe", "fear", "joy", "anger"])
    features = model.get_visual_features(**tiny_processor(images=pictures, return_tensors="pt"))
    # A nearest-neighbour head gives picture i the emotion i.
    tokens = features.grid[:, 0].detach()
    model.emotion_head.load_state_dict({"weight": tokens, "bias": -tokens.square().sum(1) / 2})
    captioner = pipeline("image-to-text", model=model, processor=tiny_processor, max_new_tokens=2, batch_size=3)
    results = captioner(pictures, num_return_sequences=2)
    assert [[caption["emotion"] for caption in result] for result in results] == [
        [e, e] for e in model.config.emotions
    ]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_scores_like_full(tiny_folder, pictures, dtype):
    options = {"model": tiny_folder, "max_new_tokens": 1, "output_scores": True, "batch_size": 2}
    half = pipeline("image-to-text", dtype=dtype, **options)
    assert half.model.dtype == dtype
    full = pipeline("image-to-text", **options)(pictures[:2])
    assert [r[0]["score"] for r in half(pictures[:2])] == pytest.approx([r[0]["score"] for r in full], abs=0.1)


def test_a_model_in_training_captions_without_dropout_and_stays_as_it_was(model, tiny_processor, pictures, expected):
    model = copy.deepcopy(model).train()
    model.extractor.eval()
    captioner = pipeline("image-to-text", model=model, processor=tiny_processor, max_new_tokens=6)
    assert captioner(pictures, batch_size=4) == expected
    assert model.caption_generator.training
    assert not model.extractor.training


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"text": "a zebra on <pad>"}, "'zebra', '<pad>'"),
        ({"text": "a", "prompt": "a"}, "give one"),
        ({"text": ["a", "the"]}, "as many pictures"),
        ({"num_beams": 2, "generate_kwargs": {"num_beams": 3}}, "num_beams is given both"),
        ({"num_baems": 2}, "num_baems"),
    ],
)
def test_wrong_options_are_named(captioner, pictures, options, message):
    with pytest.raises(ValueError, match=message):
        captioner(pictures[0], **options)


def test_unclear_inputs_are_refused(captioner, pictures):
    with pytest.raises(ValueError, match="'left', 'right'"):
        captioner({"left": pictures[0], "right": pictures[1]})
    with pytest.raises(ValueError, match="holds 2"):
        captioner([pictures[:2]])
