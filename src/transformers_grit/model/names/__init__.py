"""What the paper lacks: names to copy, hints, word boxes and confidence."""
