"""Model folders: downloading, converting, building from bundled weights or a backbone, loading and publishing."""
