"""The server and the demo."""
