"""Quark's network."""
