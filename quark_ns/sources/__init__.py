"""The source views of a target: which photos they are, and the forms in which the network reads them."""
