// Matching costs between the photos at points of the target's frustum, for the matching prior.
#pragma once

#include "views.h"

// Costs, which run from 0 to 1, are truncated here. Two views that differ by more are taken to see different surfaces.
constexpr float kMaxCost = 0.2f;
// The cost where fewer than two views see the point.
constexpr float kUnmatchedCost = 0.1f;
// The numbers of features that `Match` and `Inconsistency` give.
constexpr int kMatchFeatures = 9;
constexpr int kViewFeatures = 3;

// Each view's colour and normalised detail at a point. A view past the last has no weight.
struct ViewSamples {
  Real colour[kMaxViews][3], detail[kMaxViews], weight[kMaxViews];

  BODY ViewSamples(const Views& views, Real x, Real y, Real disparity) {
    UNROLL
    for (int m = 0; m < kMaxViews; ++m) {
      const View& view = views.view[m < views.count ? m : 0];
      const Projection projection = project(view.warp, x, y, disparity);
      weight[m] = m < views.count ? feathered(projection) * view.weight : Real{};
      const Texel texel = any_lane(weight[m] > 0.0f) ? sample(view, projection) : Texel{};
      weight[m] = texel.channel[3] > 0.5f ? weight[m] : Real{};
      detail[m] = (texel.channel[3] - 128.0f) * (1.0f / 255);
      UNROLL
      for (int i = 0; i < 3; ++i) colour[m][i] = texel.channel[i] * (1.0f / (3 * 255));
    }
  }

  BODY Real brightness(int m) const { return colour[m][0] + colour[m][1] + colour[m][2]; }
  BODY Real detail_cost(int a, int b) const { return smaller(magnitude(detail[a] - detail[b]), fill(kMaxCost)); }
  BODY Real colour_cost(int a, int b) const {
    Real sum{};
    UNROLL
    for (int i = 0; i < 3; ++i) sum += magnitude(colour[a][i] - colour[b][i]);
    return smaller(sum, fill(kMaxCost));
  }
};

// A cost volume: the weighted mean cost between pairs of views, over 2×2 points in each cell.
// Its features: the colour cost and the detail cost under each of the first two weightings, their mean under each of
// the others, then the detail's magnitude, the total weight of the views that see the point, and its brightness.
struct Match {
  int columns, rows;  // Cells and hypotheses.
  const Views* packed_views;
  int width, height;
  const float* disparities;  // [hypotheses, cells]
  float* features;           // [hypotheses, kMatchFeatures, cells]

  BODY void operator()(int cell, int row) const {
    const Views& views = *packed_views;
    const int64_t hypothesis = row;
    Real x, y, sums[kMatchFeatures] = {};
    cell_centres(cell, width, height, x, y);
    const Real disparity = load(disparities + hypothesis * columns + cell, columns - cell);
    for (int corner = 0; corner < 4; ++corner) {
      add(ViewSamples(views, x + (corner % 2 - 0.5f) / (2 * width), y + (corner / 2 - 0.5f) / (2 * height), disparity), sums);
    }
    UNROLL
    for (int i = 0; i < kMatchFeatures; ++i) {
      store(features + (hypothesis * kMatchFeatures + i) * columns + cell, 0.25f * sums[i], columns - cell);
    }
  }

  BODY void add(const ViewSamples& samples, Real* sums) const {
    const auto& weights = packed_views->weightings;
    Real costs[6] = {}, pairs[kWeightings] = {}, totals[kWeightings] = {}, count{}, strength{}, brightness{};
    UNROLL
    for (int a = 0; a < kMaxViews; ++a) {
      Real own[6] = {};
      UNROLL
      for (int b = 0; b < a; ++b) {
        const Real colour = samples.colour_cost(a, b) * samples.weight[b], detail = samples.detail_cost(a, b) * samples.weight[b];
        const Real differences[6] = {colour, detail, colour, detail, colour + detail, colour + detail};
        UNROLL
        for (int i = 0; i < 6; ++i) own[i] += differences[i] * weights[weighting(i)][b];
      }
      UNROLL
      for (int i = 0; i < 6; ++i) costs[i] += own[i] * (samples.weight[a] * weights[weighting(i)][a]);
      UNROLL
      for (int k = 0; k < kWeightings; ++k) {
        pairs[k] += totals[k] * (samples.weight[a] * weights[k][a]);
        totals[k] += samples.weight[a] * weights[k][a];
      }
      count += samples.weight[a];
      strength += samples.weight[a] * weights[0][a] * magnitude(samples.detail[a]);
      brightness += samples.weight[a] * weights[0][a] * samples.brightness(a);
    }
    const Real matched = clamped(count - 1.0f, 0.0f, 1.0f);
    UNROLL
    for (int i = 0; i < 6; ++i) {
      sums[i] += mix(fill(kUnmatchedCost), costs[i] / (pairs[weighting(i)] * (i < 4 ? 1.0f : 2.0f) + 1e-20f), matched);
    }
    sums[6] += strength / (totals[0] + 1e-20f);
    sums[7] += count * (1.0f / (8 * kMaxViews));
    sums[8] += brightness / (totals[0] + 1e-20f) * 0.25f;
  }

  static BODY int weighting(int feature) { return feature < 4 ? feature / 2 : feature - 2; }
};

// For each view on given layers, the first `count` of: its mean colour cost against the others,
// how much brighter it is than their mean, and how much stronger its detail is.
struct Inconsistency {
  int columns, rows;  // Cells and layers.
  const Views* packed_views;
  int width, height, count;
  const float* disparities;  // [layers, cells]
  float* features;           // [views, layers, count, cells]

  BODY void operator()(int cell, int row) const {
    const Views& views = *packed_views;
    const int64_t layer = row;
    Real x, y, weight[kMaxViews], differences[kMaxViews] = {}, others[kMaxViews] = {}, total = fill(1e-20f), brightness{}, strength{};
    cell_centres(cell, width, height, x, y);
    const ViewSamples samples(views, x, y, load(disparities + layer * columns + cell, columns - cell));
    UNROLL
    for (int a = 0; a < kMaxViews; ++a) {
      weight[a] = samples.weight[a] * views.weightings[0][a];
      total += weight[a];
      brightness += weight[a] * samples.brightness(a);
      strength += weight[a] * magnitude(samples.detail[a]);
      UNROLL
      for (int b = 0; b < a; ++b) {
        const Real difference = samples.colour_cost(a, b);
        differences[a] += weight[b] * difference, others[a] += weight[b];
        differences[b] += weight[a] * difference, others[b] += weight[a];
      }
    }
    UNROLL
    for (int m = 0; m < kMaxViews; ++m) {
      if (m >= views.count) break;
      const Real own[kViewFeatures] = {differences[m] / (others[m] + 1e-6f), samples.brightness(m) - brightness / total,
                                       magnitude(samples.detail[m]) - strength / total};
      UNROLL
      for (int i = 0; i < kViewFeatures; ++i) {
        if (i >= count) break;
        store(features + ((m * rows + layer) * count + i) * columns + cell, samples.weight[m] > 0.0f ? own[i] : Real{}, columns - cell);
      }
    }
  }
};
