"""The gates that a model, prompt and rubric pass before they trade live."""
