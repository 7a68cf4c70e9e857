"""Our trained models, and joining them with their towers."""
