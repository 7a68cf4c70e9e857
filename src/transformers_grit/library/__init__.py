"""Runs a model over a photo library: finds and reads the pictures, and writes rows that a later run can add to."""
