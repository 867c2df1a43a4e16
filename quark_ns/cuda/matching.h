// How well the photos agree at points of the target's frustum, for the matching prior.
#pragma once

#include "views.h"

// A view that differs by more than this is taken to be occluded, and costs no more.
constexpr float kOccluded = 0.15f;
// The cost where fewer than two views see the point.
constexpr float kUnmatched = 0.1f;

struct Agreement {
  Real difference[kMaxViews];  // Each view's from the weighted mean colour, at most kOccluded.
  Real cost;                   // Their weighted mean, corrected for one view outweighing the rest.
};

BODY Agreement compare(const Views& views, Real x, Real y, Real position) {
  Real colour[kMaxViews][3], weight[kMaxViews], mean[3] = {}, total = fill(1e-20f), witnesses{};
  UNROLL
  for (int m = 0; m < kMaxViews; ++m) {
    if (m >= views.count) break;
    const Spot spot = project(views.view[m], x, y, position);
    const Texel texel = sample(views.view[m], spot);
    const Real seen = texel.channel[3] > 254.0f ? spot.seen : fill(0.0f);
    weight[m] = seen * views.view[m].closeness;
    total += weight[m];
    witnesses += seen;
    UNROLL
    for (int i = 0; i < 3; ++i) {
      colour[m][i] = texel.channel[i];
      mean[i] += weight[m] * colour[m][i];
    }
  }
  const Real inverse = 1.0f / total;
  Agreement result;
  Real spread{}, squares{};
  UNROLL
  for (int m = 0; m < kMaxViews; ++m) {
    if (m >= views.count) break;
    Real difference{};
    UNROLL
    for (int i = 0; i < 3; ++i) difference += magnitude(colour[m][i] - mean[i] * inverse);
    result.difference[m] = smaller(difference * (1.0f / (3 * 255)), fill(kOccluded));
    const Real share = weight[m] * inverse;
    spread += share * result.difference[m];
    squares += share * share;
  }
  result.cost = mix(fill(kUnmatched), spread / larger(1.0f - squares, fill(0.02f)), clamped(witnesses - 1.0f, 0.0f, 1.0f));
  return result;
}

// The cost at evenly spaced planes. Lanes run along the ray.
struct Sweep {
  int columns, rows;  // Planes and pixels.
  Views views;
  int width, height;
  float* cost;  // [height, width, planes]

  BODY void operator()(int plane, int pixel) const {
    const Real x = fill((pixel % width + 0.5f) / width), y = fill((pixel / width + 0.5f) / height);
    const Agreement agreement = compare(views, x, y, centres(plane, columns));
    store(cost + static_cast<int64_t>(pixel) * columns + plane, agreement.cost, columns - plane);
  }
};

// Each view's difference on given layers.
struct Disagree {
  int columns, rows;  // The width, and layers times the height.
  Views views;
  int height;
  const float* positions;  // [layers, height, width]
  float* differences;      // [layers, views, height, width]

  BODY void operator()(int column, int row) const {
    const int64_t layer = row / height, y = row % height;
    const Real position = load(positions + static_cast<int64_t>(row) * columns + column, columns - column);
    const Agreement agreement = compare(views, centres(column, columns), fill((y + 0.5f) / height), position);
    UNROLL
    for (int m = 0; m < kMaxViews; ++m) {
      if (m >= views.count) break;
      store(differences + ((layer * views.count + m) * height + y) * columns + column, agreement.difference[m], columns - column);
    }
  }
};
