"""The quark-ldm methods for nerfstudio."""
