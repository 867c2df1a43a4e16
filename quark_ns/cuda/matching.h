// How well the photos agree at points of the target's frustum, for the matching prior.
#pragma once

#include "views.h"

// Two views that differ by more than this are taken to see different things, and cost no more.
constexpr float kOccluded = 0.2f;
// The cost where fewer than two views see the point.
constexpr float kUnmatched = 0.1f;
constexpr int kMatchFeatures = 9, kViewFeatures = 3;

// What each view shows at a point. A view past the last has no weight.
struct Witnesses {
  Real colour[kMaxViews][3], detail[kMaxViews], weight[kMaxViews];

  BODY Witnesses(const Views& views, Real x, Real y, Real position) {
    UNROLL
    for (int m = 0; m < kMaxViews; ++m) {
      const View& view = views.view[m < views.count ? m : 0];
      const Spot spot = project(view.warp, x, y, position);
      weight[m] = m < views.count ? seen(spot) * view.fade : Real{};
      const Texel texel = any_lane(weight[m] > 0.0f) ? sample(view, spot) : Texel{};
      weight[m] = texel.channel[3] > 0.5f ? weight[m] : Real{};
      detail[m] = (texel.channel[3] - 128.0f) * (1.0f / 255);
      UNROLL
      for (int i = 0; i < 3; ++i) colour[m][i] = texel.channel[i] * (1.0f / (3 * 255));
    }
  }

  BODY Real brightness(int m) const { return colour[m][0] + colour[m][1] + colour[m][2]; }
  BODY Real detail_gap(int a, int b) const { return smaller(magnitude(detail[a] - detail[b]), fill(kOccluded)); }
  BODY Real colour_gap(int a, int b) const {
    Real sum{};
    UNROLL
    for (int i = 0; i < 3; ++i) sum += magnitude(colour[a][i] - colour[b][i]);
    return smaller(sum, fill(kOccluded));
  }
};

// The mean gap between pairs of views, over 2×2 points in each cell.
// Its features: colour and detail under each of the first two weightings, their mean under each of the others,
// then under the first the strength of the detail, the weight of the views that see the point, and its brightness.
struct Match {
  int columns, rows;  // Cells and hypotheses.
  const Views* given;
  int width, height;
  const float* positions;  // [hypotheses, cells]
  float* features;         // [hypotheses, kMatchFeatures, cells]

  BODY void operator()(int cell, int row) const {
    const Views& views = *given;
    const int64_t hypothesis = row;
    Real x, y, sums[kMatchFeatures] = {};
    cell_centres(cell, width, height, x, y);
    const Real position = load(positions + hypothesis * columns + cell, columns - cell);
    for (int corner = 0; corner < 4; ++corner) {
      add(Witnesses(views, x + (corner % 2 - 0.5f) / (2 * width), y + (corner / 2 - 0.5f) / (2 * height), position), sums);
    }
    UNROLL
    for (int i = 0; i < kMatchFeatures; ++i) {
      store(features + (hypothesis * kMatchFeatures + i) * columns + cell, 0.25f * sums[i], columns - cell);
    }
  }

  BODY void add(const Witnesses& seen, Real* sums) const {
    const auto& weights = given->weights;
    Real costs[6] = {}, pairs[kWeightings] = {}, totals[kWeightings] = {}, count{}, strength{}, brightness{};
    UNROLL
    for (int a = 0; a < kMaxViews; ++a) {
      Real own[6] = {};
      UNROLL
      for (int b = 0; b < a; ++b) {
        const Real colour = seen.colour_gap(a, b) * seen.weight[b], detail = seen.detail_gap(a, b) * seen.weight[b];
        const Real gaps[6] = {colour, detail, colour, detail, colour + detail, colour + detail};
        UNROLL
        for (int i = 0; i < 6; ++i) own[i] += gaps[i] * weights[weighting(i)][b];
      }
      UNROLL
      for (int i = 0; i < 6; ++i) costs[i] += own[i] * (seen.weight[a] * weights[weighting(i)][a]);
      UNROLL
      for (int k = 0; k < kWeightings; ++k) {
        pairs[k] += totals[k] * (seen.weight[a] * weights[k][a]);
        totals[k] += seen.weight[a] * weights[k][a];
      }
      count += seen.weight[a];
      strength += seen.weight[a] * weights[0][a] * magnitude(seen.detail[a]);
      brightness += seen.weight[a] * weights[0][a] * seen.brightness(a);
    }
    const Real matched = clamped(count - 1.0f, 0.0f, 1.0f);
    UNROLL
    for (int i = 0; i < 6; ++i) {
      sums[i] += mix(fill(kUnmatched), costs[i] / (pairs[weighting(i)] * (i < 4 ? 1.0f : 2.0f) + 1e-20f), matched);
    }
    sums[6] += strength / (totals[0] + 1e-20f);
    sums[7] += count * (1.0f / (8 * kMaxViews));
    sums[8] += brightness / (totals[0] + 1e-20f) * 0.25f;
  }

  static BODY int weighting(int feature) { return feature < 4 ? feature / 2 : feature - 2; }
};

// For each view on given layers, the first `count` of: its mean gap in colour to the others,
// how much brighter it is than their mean, and how much stronger its detail is.
struct Disagree {
  int columns, rows;  // Cells and layers.
  const Views* given;
  int width, height, count;
  const float* positions;  // [layers, cells]
  float* features;         // [views, layers, count, cells]

  BODY void operator()(int cell, int row) const {
    const Views& views = *given;
    const int64_t layer = row;
    Real x, y, weight[kMaxViews], gaps[kMaxViews] = {}, others[kMaxViews] = {}, total = fill(1e-20f), brightness{}, strength{};
    cell_centres(cell, width, height, x, y);
    const Witnesses seen(views, x, y, load(positions + layer * columns + cell, columns - cell));
    UNROLL
    for (int a = 0; a < kMaxViews; ++a) {
      weight[a] = seen.weight[a] * views.weights[0][a];
      total += weight[a];
      brightness += weight[a] * seen.brightness(a);
      strength += weight[a] * magnitude(seen.detail[a]);
      UNROLL
      for (int b = 0; b < a; ++b) {
        const Real gap = seen.colour_gap(a, b);
        gaps[a] += weight[b] * gap, others[a] += weight[b];
        gaps[b] += weight[a] * gap, others[b] += weight[a];
      }
    }
    UNROLL
    for (int m = 0; m < kMaxViews; ++m) {
      if (m >= views.count) break;
      const Real own[kViewFeatures] = {gaps[m] / (others[m] + 1e-6f), seen.brightness(m) - brightness / total,
                                       magnitude(seen.detail[m]) - strength / total};
      UNROLL
      for (int i = 0; i < kViewFeatures; ++i) {
        if (i >= count) break;
        store(features + ((m * rows + layer) * count + i) * columns + cell, seen.weight[m] > 0.0f ? own[i] : Real{}, columns - cell);
      }
    }
  }
};
