"""The quark-gs and quark-gs-fast methods for nerfstudio."""
