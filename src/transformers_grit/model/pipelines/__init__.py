"""The three pipelines, their inputs and their options."""
