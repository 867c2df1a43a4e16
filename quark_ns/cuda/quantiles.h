// New depth hypotheses on a finer grid, at evenly spaced quantiles of a distribution over the old ones.
#pragma once

#include "upsample.h"

constexpr int kMaxQuantiles = 16;

// Each quantile is the mean over a window of half its share of the mass, so it never jumps.
struct Quantiles {
  int columns, rows;  // Of the finer grid.
  int width, height, hypotheses, count;
  const float* disparities;  // [hypotheses, height, width], rising.
  const float* probability;  // The same.
  float* quantiles;          // [count, rows, columns]

  BODY void operator()(int column, int row) const {
    const Upsampler upsample = upsampler(centres(column, columns), (row + 0.5f) / rows, width, height);
    const int64_t plane = static_cast<int64_t>(width) * height;
    Real previous = upsample(disparities), mass{}, result[kMaxQuantiles];
    UNROLL
    for (int n = 0; n < kMaxQuantiles; ++n) result[n] = previous;
    for (int i = 1; i < hypotheses; ++i) {
      mass += upsample(probability + (i - 1) * plane) * (2.0f * count);
      const Real disparity = upsample(disparities + i * plane);
      UNROLL
      for (int n = 0; n < kMaxQuantiles; ++n) {
        if (n >= count) break;
        result[n] += (disparity - previous) * clamped(2 * n + 1.5f - mass, 0.0f, 1.0f);
      }
      previous = disparity;
    }
    UNROLL
    for (int n = 0; n < kMaxQuantiles; ++n) {
      if (n >= count) break;
      store(quantiles + (static_cast<int64_t>(n) * rows + row) * columns + column, result[n], columns - column);
    }
  }
};
