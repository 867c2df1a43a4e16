"""The `quark` command, for jobs that no ns-* command does."""
