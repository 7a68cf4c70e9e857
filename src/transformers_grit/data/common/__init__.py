"""What captions, boxes and scores share. Only `source`, `tables`, `cache` and `pixels` need the `eval` extra."""
