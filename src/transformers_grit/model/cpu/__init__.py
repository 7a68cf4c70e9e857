"""Speed on a CPU. `inference.py` is the only way in."""
