"""The steps between grit-small's training and its bundled weights: lengthen, fit word boxes, and calibrate.

python examples/finish.py runs/grit-small-mean data/coco data/flickr8k --output runs/grit-small-final
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("model")
parser.add_argument("data", nargs="+", help="captioned photos, of which the first set has boxes too")
parser.add_argument("--output", required=True, help="a new or empty folder")
args = parser.parse_args()

with tempfile.TemporaryDirectory() as scratch:
    longer, boxed = Path(scratch, "longer"), Path(scratch, "boxed")
    for script, *arguments in (
        ["lengthen.py", args.model, *args.data, "--by", "0.2", "--images", "100", "--output", longer],
        ["fit_word_boxes.py", longer, args.data[0], "--output", boxed],
        ["calibrate.py", boxed, *args.data, "--output", args.output],
    ):
        subprocess.run([sys.executable, Path(__file__).with_name(script), *arguments], check=True)
