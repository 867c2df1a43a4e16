"""What both engines need: cameras, captures, image losses and procedural scenes."""
