"""A stored run: its config.yml, resuming it with its own settings, and scoring it."""
