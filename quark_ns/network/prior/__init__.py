"""The matching prior, which the paper does not have: a plane sweep, two cascade stages, and a blending network.

Each part computes an answer from matching costs, and learns a correction to it that starts at zero. So the network
draws a fair picture before any training.
"""
