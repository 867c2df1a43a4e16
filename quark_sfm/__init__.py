"""From photos and videos to a capture, by structure from motion.

`inputs` turns the user's files into clean images, `poses` finds their cameras, and `levelling` finds which way is up.
`pipeline` runs the three in turn.
"""
