// Rendering the layers into the source views, a layer at a time from the nearest: `Splat` it, then `CompositeUnder`.
// quark_ns/network/reprojection.py computes the same with gradients.
#pragma once

#include "channels.h"

// A pixel of the layer in a view: its features and its alpha, each times alpha, and how much landed there.
constexpr int kSplatted = kChannels + 2;

// Splats one layer bilinearly into each view.
struct Splat {
  int columns, rows;  // The layer's cells × kChannels, and the views.
  int width, height, image_width, image_height;
  const float* warps;        // [views, 3, 4]
  const float* disparities;  // [cells]
  const float* alphas;       // [cells]
  const float* appearance;   // [cells, kChannels]
  float* splatted;           // [views, pixels, kSplatted], added to.

  // A GPU's thread takes one channel of one cell. The host's takes them all, for as many cells as it has lanes.
  static constexpr int kSpan = kLanes == 1 ? 1 : kChannels;

  BODY void operator()(int column, int row) const {
    if (column % (kSpan * kLanes)) return;
    const int cell = column / kChannels, channel = column % kChannels, left = columns / kChannels - cell;
    Real x, y;
    cell_centres(cell, width, height, x, y);
    const Corners corners(warps + 12 * row, x, y, load(disparities + cell, left), image_width, image_height);
    float* image = splatted + static_cast<int64_t>(row) * image_width * image_height * kSplatted;
    for (int voxel = 0; voxel < kLanes && voxel < left; ++voxel) {
      const float* own = appearance + static_cast<int64_t>(cell + voxel) * kChannels + channel;
      UNROLL
      for (int i = 0; i < 4; ++i) {
        const float share = lane(corners.share[i], voxel), weight = share * alphas[cell + voxel];
        if (share == 0.0f) continue;
        float* pixel = image + static_cast<int64_t>(lane(corners.pixel[i], voxel)) * kSplatted;
        UNROLL
        for (int at = 0; at < kSpan; at += kLanes) add_to(pixel + channel + at, load(own + at, kLanes) * weight);
        if (channel == 0) add_one_to(pixel + kChannels, weight), add_one_to(pixel + kChannels + 1, share);
      }
    }
  }
};

// Rows of a Splat add to the same pixels, so on the host one thread takes a whole row.
template <>
inline constexpr bool kScatters<Splat> = true;

// Composites a splatted layer under the nearer ones. Where splats pile up they are averaged.
struct CompositeUnder {
  int columns, rows;          // A view's pixels × kChannels, and the views.
  const float* splatted;      // [views, pixels, kSplatted]
  const float* alpha_before;  // [views, pixels]: the alpha of the nearer layers.
  float* alpha_after;         // The same with this layer.
  float* features;            // [views, pixels, kChannels], added to.

  BODY void operator()(int column, int row) const {
    const int64_t at = static_cast<int64_t>(row) * columns + column, pixel = at / kChannels;
    const float* own = splatted + pixel * kSplatted;
    const float shown = (1.0f - alpha_before[pixel]) / (own[kChannels + 1] > 1.0f ? own[kChannels + 1] : 1.0f);
    store(features + at, load(features + at, kLanes) + load(own + column % kChannels, kLanes) * shown, kLanes);
    if (column % kChannels == 0) alpha_after[pixel] = alpha_before[pixel] + own[kChannels] * shown;
  }
};
