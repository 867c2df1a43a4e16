"""From photos and videos to a capture, by structure from motion."""
