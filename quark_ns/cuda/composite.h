// The LDM compositor: upsample, activate, project, blend and composite in one pass, front to back.
// quark_ns/rendering/renderer.py computes the same with gradients.
#pragma once

#include "blend.h"
#include "upsample.h"

struct Composite {
  int columns, rows;  // Of the image.
  const Views* packed_views;
  const float* depth_logits;  // [layers, height, width], farthest layer first.
  const float* alpha_logits;  // The same.
  const float* blend_logits;  // [layers, views, height, width]
  int layers, width, height;
  int banded;    // Otherwise the depth logits are normalised disparities.
  float* image;  // [6, rows, columns]: red, green, blue and coverage, each times alpha; then alpha and depth.

  BODY void operator()(int column, int row) const {
    const Views& views = *packed_views;
    const Real x = centres(column, columns);
    const float y = (row + 0.5f) / rows;
    const Upsampler upsample = upsampler(x, y, width, height);
    const int64_t plane = static_cast<int64_t>(width) * height;
    Real colour[4] = {}, depth{}, transmittance = fill(1.0f);

    for (int layer = layers - 1; layer >= 0 && any_lane(transmittance > kNegligible); --layer) {
      const Real weight = transmittance * sigmoid(upsample(alpha_logits + layer * plane));
      transmittance -= weight;
      Real disparity = upsample(depth_logits + layer * plane);
      // (1 + tanh(t)) / 2 is sigmoid(2t).
      if (banded) disparity = (static_cast<float>(layer) + sigmoid(2.0f * disparity)) * (1.0f / layers);
      depth += weight / mix(fill(1.0f / views.far), fill(1.0f / views.near), disparity);
      if (!any_lane(weight > kNegligible)) continue;

      Real logits[kMaxViews] = {};
      UNROLL
      for (int m = 0; m < kMaxViews; ++m) {
        if (m >= views.count) break;
        logits[m] = upsample(blend_logits + (layer * views.count + m) * plane);
      }
      const Blended blended = blend(views, x, fill(y), disparity, logits, weight);
      UNROLL
      for (int i = 0; i < 4; ++i) colour[i] += weight * blended.channel[i];
    }

    float* out = image + static_cast<int64_t>(row) * columns + column;
    const int64_t area = static_cast<int64_t>(rows) * columns;
    UNROLL
    for (int i = 0; i < 4; ++i) store(out + i * area, colour[i], columns - column);
    store(out + 4 * area, 1.0f - transmittance, columns - column);
    store(out + 5 * area, depth / larger(1.0f - transmittance, fill(1e-6f)), columns - column);
  }
};
