"""Between nerfstudio's data types and a Capture."""
