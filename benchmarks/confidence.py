"""Whether confidence tells the better half of captions, by CIDEr, on the pictures that did not calibrate it.

python benchmarks/confidence.py data/wide/validation.jsonl data/coco
"""

import argparse

import numpy as np
from transformers import pipeline
from truth import ciders, read_split

from transformers_grit.hub.loading import load_captioner

THRESHOLDS = (0.3, 0.5, 0.7)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", nargs="+", help="captioned pictures, of whose validation split every second is used")
    parser.add_argument("--model", help="the bundled default, if not given")
    args = parser.parse_args()
    model, processor = load_captioner(args.model)
    captioner = pipeline("image-to-text", model=model, processor=processor, output_confidence=True, batch_size=16)

    print("| pictures | AUC | threshold | kept | of those, in the better half | of the dropped |\n" + "|---" * 6 + "|")
    for source in args.data:
        pictures = read_split(source, "validation")[1::2]
        results = [best for [best] in captioner([picture.path for picture in pictures])]
        scores = np.array(ciders([best["generated_text"] for best in results], pictures))
        confidences, is_better = np.array([best["confidence"] for best in results]), scores > np.median(scores)
        auc = (confidences[is_better, None] > confidences[~is_better]).mean()
        for threshold in THRESHOLDS:
            kept = confidences >= threshold
            shares = " | ".join(f"{part.mean():.0%}" for part in (kept, is_better[kept], is_better[~kept]))
            print(f"| {source} ({len(pictures)}) | {auc:.2f} | {threshold} | {shares} |")


if __name__ == "__main__":
    main()
