"""What a model folder needs to run alone. These files are copied into it, so they import only each other."""
