"""From a folder to a Capture, whichever program wrote the folder."""
