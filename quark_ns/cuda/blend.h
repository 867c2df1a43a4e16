// A layer's colour: the photos, sampled at its depth and mixed by the softmax of their logits.
#pragma once

#include "views.h"

// A layer or a view that would change a pixel by less than this is skipped.
constexpr float kNegligible = 2e-4f;

struct Blended {
  Real channel[4];  // Red, green and blue, and how well the photos cover the point. Each runs from 0 to 1.
  Real highest, total;  // Of the logits, and of the shares.
};

// Outside its photo a view keeps a trace of its share, for the points that no photo sees.
BODY Real share_of(const View& view, const Spot& spot, Real logit) {
  return exponential(logit) * view.fade * (seen(spot) + kUnseen * (reached(spot) + 0.01f));
}

// `weight` is how much of the layer shows.
BODY Blended blend(const Views& views, Real x, Real y, Real position, const Real* logits, Real weight) {
  Blended result{{}, fill(-1e30f), fill(1e-20f)};
  UNROLL
  for (int m = 0; m < kMaxViews; ++m) {
    if (m >= views.count) break;
    result.highest = larger(logits[m], result.highest);
  }
  UNROLL
  for (int m = 0; m < kMaxViews; ++m) {
    if (m >= views.count) break;
    const View& view = views.view[m];
    const Spot spot = project(view.warp, x, y, position);
    const Real share = share_of(view, spot, logits[m] - result.highest);
    if (!any_lane(weight * share > (kNegligible / 255) * result.total)) continue;
    const Texel texel = sample(view, spot);
    UNROLL
    for (int i = 0; i < 3; ++i) result.channel[i] += share * texel.channel[i];
    result.channel[3] += share * texel.channel[3] * reached(spot) * smaller(fill(4 * view.fade), fill(1.0f));
    result.total += share * texel.channel[3];
  }
  UNROLL
  for (int i = 0; i < 4; ++i) result.channel[i] *= 1.0f / result.total;
  return result;
}

// Each layer's colour for training or, given its gradient, the gradients of the positions and logits.
struct Blend {
  int columns, rows;  // Pixels and layers.
  const Views* given;
  int width, height;
  const float* positions;        // [layers, pixels]
  const float* logits;           // [layers, views, pixels]
  float* colours;                // [layers, 4, pixels]
  const float* colour_gradient;  // The same, or null.
  float *position_gradient, *logit_gradient;

  BODY void operator()(int pixel, int row) const {
    const Views& views = *given;
    const int64_t layer = row;
    const int left = columns - pixel;
    Real x, y, own[kMaxViews] = {};
    cell_centres(pixel, width, height, x, y);
    const Real position = load(positions + layer * columns + pixel, left);
    UNROLL
    for (int m = 0; m < kMaxViews; ++m) {
      if (m >= views.count) break;
      own[m] = load(logits + (layer * views.count + m) * columns + pixel, left);
    }
    const Blended blended = blend(views, x, y, position, own, fill(1.0f));
    if (!colour_gradient) {
      UNROLL
      for (int i = 0; i < 4; ++i) store(colours + (layer * 4 + i) * columns + pixel, blended.channel[i], left);
      return;
    }

    Real wanted[3], along{};
    UNROLL
    for (int i = 0; i < 3; ++i) wanted[i] = load(colour_gradient + (layer * 4 + i) * columns + pixel, left);
    UNROLL
    for (int m = 0; m < kMaxViews; ++m) {
      if (m >= views.count) break;
      const Spot spot = project(views.view[m].warp, x, y, position);
      const Real share = share_of(views.view[m], spot, own[m] - blended.highest) / blended.total;
      Real pull{};
      if (any_lane(share > kNegligible / 255)) {
        const Texel texel = sample(views.view[m], spot);
        UNROLL
        for (int i = 0; i < 3; ++i) {
          pull += wanted[i] * (texel.channel[i] - blended.channel[i] * texel.channel[3]);
          along += wanted[i] * (texel.slope[i] - blended.channel[i] * texel.slope[3]) * share;
        }
      }
      store(logit_gradient + (layer * views.count + m) * columns + pixel, pull * share, left);
    }
    store(position_gradient + layer * columns + pixel, along, left);
  }
};
