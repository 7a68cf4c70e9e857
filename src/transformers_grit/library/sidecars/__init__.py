"""A file beside each photo: a trainer's text file, or a photo manager's XMP sidecar."""
