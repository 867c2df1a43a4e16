"""The layouts in which captures come, each read into one `Listing`."""
