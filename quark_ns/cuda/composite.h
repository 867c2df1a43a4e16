// The LDM compositor: upsample, activate, project, blend and composite in one pass, front to back.
// quark_ns/renderer.py is its differentiable twin.
#pragma once

#include "views.h"

// A layer or a view that would change a pixel by less than this is skipped.
constexpr float kNegligible = 2e-4f;

// Bilinear upsampling of any plane of the LDM to these pixels.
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

struct Composite {
  int columns, rows;  // Of the image.
  Views views;
  const float* depth_logits;  // [layers, height, width], farthest layer first.
  const float* alpha_logits;  // The same.
  const float* blend_logits;  // [layers, views, height, width]
  int layers, width, height;
  float near, far;
  float background[3];
  float* image;  // [5, rows, columns]: red, green, blue, alpha, depth.

  BODY void operator()(int column, int row) const {
    const Real x = centres(column, columns);
    const float y = (row + 0.5f) / rows;
    const Upsampler upsample = upsampler(x, y, width, height);
    const int64_t plane = static_cast<int64_t>(width) * height;
    Real colour[3] = {}, depth{}, clear = fill(1.0f);

    for (int layer = layers - 1; layer >= 0 && any_lane(clear > kNegligible); --layer) {
      const Real weight = clear * sigmoid(upsample(alpha_logits + layer * plane));
      clear -= weight;
      // (1 + tanh(t)) / 2 is sigmoid(2t).
      const Real position = (static_cast<float>(layer) + sigmoid(2.0f * upsample(depth_logits + layer * plane))) * (1.0f / layers);
      depth += weight / mix(fill(1.0f / far), fill(1.0f / near), position);
      if (!any_lane(weight > kNegligible)) continue;

      Real logits[kMaxViews], highest = fill(-1e30f);
      UNROLL
      for (int m = 0; m < kMaxViews; ++m) {
        if (m >= views.count) break;
        logits[m] = upsample(blend_logits + (layer * views.count + m) * plane);
        highest = larger(logits[m], highest);
      }
      Real sum[4] = {};
      UNROLL
      for (int m = 0; m < kMaxViews; ++m) {
        if (m >= views.count) break;
        const Spot spot = project(views.view[m], x, fill(y), position);
        const Real share = exponential(logits[m] - highest) * spot.seen;
        if (!any_lane(weight * share > (kNegligible / 255) * sum[3])) continue;
        const Texel texel = sample(views.view[m], spot);
        UNROLL
        for (int i = 0; i < 4; ++i) sum[i] += share * texel.channel[i];
      }
      const Real scale = weight / larger(sum[3], fill(1e-12f));
      UNROLL
      for (int i = 0; i < 3; ++i) colour[i] += scale * sum[i];
    }

    float* out = image + static_cast<int64_t>(row) * columns + column;
    const int64_t area = static_cast<int64_t>(rows) * columns;
    UNROLL
    for (int i = 0; i < 3; ++i) store(out + i * area, colour[i] + clear * background[i], columns - column);
    store(out + 3 * area, 1.0f - clear, columns - column);
    store(out + 4 * area, depth / larger(1.0f - clear, fill(1e-6f)), columns - column);
  }
};
