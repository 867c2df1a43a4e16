// A layer's colour: the photos, sampled at its depth and mixed by the softmax of their logits.
#pragma once

#include "views.h"

// A layer or a view that would change a pixel by less than this is skipped.
constexpr float kNegligible = 2e-4f;

struct Blended {
  Real channel[4];      // Red, green and blue, and the photos' coverage of the point. Each runs from 0 to 1.
  Real highest, total;  // The largest logit, and the sum of the shares.
};

// Outside its photo a view keeps a trace of its share, for the points that no photo sees.
BODY Real share_of(const View& view, const Projection& projection, Real logit) {
  return exponential(logit) * view.weight * (feathered(projection) + kOutsideWeight * (extended(projection) + 0.01f));
}

// `weight` is the layer's compositing weight.
BODY Blended blend(const Views& views, Real x, Real y, Real disparity, const Real* logits, Real weight) {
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
    const Projection projection = project(view.warp, x, y, disparity);
    const Real share = share_of(view, projection, logits[m] - result.highest);
    if (!any_lane(weight * share > (kNegligible / 255) * result.total)) continue;
    const Texel texel = sample(view, projection);
    UNROLL
    for (int i = 0; i < 3; ++i) result.channel[i] += share * texel.channel[i];
    result.channel[3] += share * texel.channel[3] * extended(projection) * smaller(fill(4 * view.weight), fill(1.0f));
    result.total += share * texel.channel[3];
  }
  UNROLL
  for (int i = 0; i < 4; ++i) result.channel[i] *= 1.0f / result.total;
  return result;
}

// Each layer's colour for training or, given its gradient, the gradients of the disparities and logits.
struct Blend {
  int columns, rows;  // Pixels and layers.
  const Views* packed_views;
  int width, height;
  const float* disparities;      // [layers, pixels]
  const float* logits;           // [layers, views, pixels]
  float* colours;                // [layers, 4, pixels]
  const float* colour_gradient;  // The same, or null.
  float *disparity_gradient, *logit_gradient;

  BODY void operator()(int pixel, int row) const {
    const Views& views = *packed_views;
    const int64_t layer = row;
    const int left = columns - pixel;
    Real x, y, view_logits[kMaxViews] = {};
    cell_centres(pixel, width, height, x, y);
    const Real disparity = load(disparities + layer * columns + pixel, left);
    UNROLL
    for (int m = 0; m < kMaxViews; ++m) {
      if (m >= views.count) break;
      view_logits[m] = load(logits + (layer * views.count + m) * columns + pixel, left);
    }
    const Blended blended = blend(views, x, y, disparity, view_logits, fill(1.0f));
    if (!colour_gradient) {
      UNROLL
      for (int i = 0; i < 4; ++i) store(colours + (layer * 4 + i) * columns + pixel, blended.channel[i], left);
      return;
    }

    Real upstream[3], by_disparity{};
    UNROLL
    for (int i = 0; i < 3; ++i) upstream[i] = load(colour_gradient + (layer * 4 + i) * columns + pixel, left);
    UNROLL
    for (int m = 0; m < kMaxViews; ++m) {
      if (m >= views.count) break;
      const Projection projection = project(views.view[m].warp, x, y, disparity);
      const Real share = share_of(views.view[m], projection, view_logits[m] - blended.highest) / blended.total;
      Real by_logit{};
      if (any_lane(share > kNegligible / 255)) {
        const Texel texel = sample(views.view[m], projection);
        UNROLL
        for (int i = 0; i < 3; ++i) {
          by_logit += upstream[i] * (texel.channel[i] - blended.channel[i] * texel.channel[3]);
          by_disparity += upstream[i] * (texel.slope[i] - blended.channel[i] * texel.slope[3]) * share;
        }
      }
      store(logit_gradient + (layer * views.count + m) * columns + pixel, by_logit * share, left);
    }
    store(disparity_gradient + layer * columns + pixel, by_disparity, left);
  }
};
