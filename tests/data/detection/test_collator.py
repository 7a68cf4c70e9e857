import io
import pickle

import numpy as np
import PIL.Image
import pytest
import torch
from torchvision.ops import box_convert

from transformers_grit import GritImageProcessor
from transformers_grit.data.detection import DetectionCollator, detection_augmentation
from transformers_grit.data.detection.photos import stored_size

# A red, a green and a blue box on black; label and attribute are the channel. The crowd is not drawn.
BOXES = [[0, 0, 20, 16], [50, 20, 30, 30], [100, 60, 20, 20]]


def make_row(turn=None, orientation=1, scale=1, kind="PNG"):
    pixels = np.zeros((80, 120, 3), np.uint8)
    for channel, (x, y, width, height) in enumerate(BOXES):
        pixels[y : y + height, x : x + width, channel] = 255
    photo, exif, file = PIL.Image.fromarray(pixels), PIL.Image.Exif(), io.BytesIO()
    photo = photo.resize((120 * scale, 80 * scale), PIL.Image.Resampling.NEAREST)
    exif[0x0112] = orientation
    (photo if turn is None else photo.transpose(turn)).save(file, kind, exif=exif.tobytes())
    return {
        "image": {"bytes": file.getvalue(), "path": None},
        "width": 120,
        "height": 80,
        "boxes": [[0, 0, 120, 80], *BOXES],
        "labels": [9, 0, 1, 2],
        "is_crowd": [True, False, False, False],
        "attributes": [[3], [0], [1], [2]],
        "has_attributes": True,
    }


def processor(**size):
    size = size or {"max_height": 80, "max_width": 120}
    return GritImageProcessor(size=size, image_mean=[0] * 3, image_std=[1] * 3)


def assert_boxes_are_on_their_colours(batch):
    for pixels, mask, target in zip(batch["pixel_values"], batch["pixel_mask"], batch["labels"], strict=True):
        frame = torch.tensor([mask[0].sum(), mask[:, 0].sum()] * 2)
        corners = box_convert(target["boxes"], "cxcywh", "xyxy") * frame
        corners = dict(zip(target["class_labels"].tolist(), corners, strict=True))
        for channel in range(3):
            rows, columns = torch.where(pixels[channel] > 0.5)
            if len(rows.unique()) > 2 and len(columns.unique()) > 2:
                drawn = torch.stack([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
                assert (corners[channel] - drawn).abs().max() <= 1
            elif channel in corners:
                assert (corners[channel][2:] - corners[channel][:2]).min() < 4
        assert torch.equal(target["attributes"], torch.eye(4)[target["class_labels"]])


def test_targets_need_no_photo_and_leave_out_crowds():
    collator = DetectionCollator(processor(), num_attributes=4)
    (target,) = collator.targets([make_row() | {"image": None}])
    assert target["class_labels"].tolist() == [0, 1, 2]
    torch.testing.assert_close(target["boxes"][1], torch.tensor([65 / 120, 35 / 80, 30 / 120, 30 / 80]))
    torch.testing.assert_close(collator([make_row()])["labels"], [target])


def test_attributes_only_where_both_sides_have_them():
    row = make_row()
    assert "attributes" not in DetectionCollator(processor()).targets([row])[0]
    assert "attributes" not in DetectionCollator(processor(), None, 4).targets([row | {"has_attributes": False}])[0]
    with pytest.raises(ValueError, match="num_attributes"):
        DetectionCollator(processor(), None, 2).targets([row])


@pytest.mark.parametrize("augmentation", [None, detection_augmentation([32])])
def test_an_image_without_a_box(augmentation):
    row = make_row() | {"boxes": [], "labels": [], "is_crowd": [], "attributes": []}
    (target,) = DetectionCollator(processor(), augmentation, 4)([row])["labels"]
    assert [value.shape for value in target.values()] == [(0,), (0, 4), (0, 4)]
    assert target["class_labels"].dtype == torch.long


def test_augmented_boxes_labels_and_attributes_stay_on_their_objects():
    collator = DetectionCollator(processor(), detection_augmentation([64, 96], max_size=130), 4)
    batch = collator([make_row(scale=1 + seed % 2) | {"seed": seed} for seed in range(40)])
    assert_boxes_are_on_their_colours(batch)
    sizes = {(int(mask[:, 0].sum()), int(mask[0].sum())) for mask in batch["pixel_mask"]}
    assert all(min(size) in (63, 64, 95, 96) or max(size) in (129, 130) for size in sizes)
    assert max(map(max, sizes)) in (129, 130)
    assert {len(target["boxes"]) for target in batch["labels"]} > {3}
    red_is_left = {bool(t["boxes"][0, 0] < 0.5) for t in batch["labels"] if t["class_labels"][0] == 0}
    assert red_is_left == {True, False}


def test_a_fixed_size_holds_under_augmentation():
    collator = DetectionCollator(processor(height=56, width=56), detection_augmentation([80]), 4)
    batch = collator([make_row() | {"seed": seed} for seed in range(6)])
    assert batch["pixel_values"].shape == (6, 3, 56, 56)
    assert_boxes_are_on_their_colours(batch)


def test_a_seed_repeats_after_pickling_and_spares_the_global_generator():
    collator = DetectionCollator(processor(), detection_augmentation(range(32, 64)))
    rows, state = [make_row() | {"seed": seed} for seed in range(4)], torch.get_rng_state()
    torch.testing.assert_close(collator(rows), pickle.loads(pickle.dumps(collator))(rows))
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "HEIF"])
@pytest.mark.parametrize(
    ("turn", "orientation"), [*((None, tag) for tag in range(2, 9)), (PIL.Image.Transpose.ROTATE_90, 6)]
)
def test_exif_turns_a_photo_only_if_it_was_annotated_turned(turn, orientation, kind):
    if kind == "HEIF":
        pytest.importorskip("pillow_heif").register_heif_opener()
    row = make_row(turn, orientation, kind=kind)
    assert_boxes_are_on_their_colours(DetectionCollator(processor(), None, 4)([row]))
    assert stored_size(row["image"], decode=True) == ((120, 80) if turn is None else (80, 120))


def test_a_broken_photo_is_named(write):
    row = make_row() | {"image": {"bytes": None, "path": str(write("bad.jpg", "text"))}}
    with pytest.raises(OSError, match=r"bad\.jpg.*decode_photos"):
        DetectionCollator(processor())([row])
