"""Using a trained model: over a photo library, and in the demo."""
