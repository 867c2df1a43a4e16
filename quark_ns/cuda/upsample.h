// Bilinear upsampling of any plane of a grid to a run of pixels in one row.
#pragma once

#include "lanes.h"

struct Upsampler {
  Window window;
  Real across;
  int upper, lower;
  float down;

  BODY Real operator()(const float* plane) const {
    Real a, b, c, d;
    window.read(plane + upper, a, b);
    window.read(plane + lower, c, d);
    return mix(mix(a, b, across), mix(c, d, across), fill(down));
  }
};

BODY Upsampler upsampler(Real x, float y, int width, int height) {
  const Real column = clamped(x * static_cast<float>(width) - 0.5f, 0.0f, width - 1.0f);
  const float row = y * height > 0.5f ? y * height - 0.5f : 0.0f;
  const Int left = to_int(column), right = to_int(smaller(to_real(left) + 1.0f, fill(width - 1.0f)));
  const int top = static_cast<int>(row), bottom = top + 1 < height ? top + 1 : top;
  return {Window(left, right, width), column - to_real(left), top * width, bottom * width, row - top};
}
