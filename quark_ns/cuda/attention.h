// Back-projection and one-to-many attention in one pass, so that the back-projected features are never stored.
// quark_ns/network/attention.py computes the same with gradients.
#pragma once

#include "channels.h"

// The heads that share a pass. A GPU's thread has registers for one.
constexpr int kHeadsAtOnce = kLanes == 1 ? 1 : 4;

struct Attend {
  int columns, rows;  // A layer's cells, and layers × heads. Rows whose heads an earlier row takes do nothing.
  int width, height, heads, views, image_width, image_height;
  const float* warps;             // [views, 3, 4]
  const float* log_view_weights;  // [views]
  const float* disparities;       // [layers, cells]
  Rows images;                    // [views, image_height, image_width]
  Rows queries;                   // [layers, cells, heads]
  float* scores;                  // [layers, views, cells], for one head. If this is given, it is the only output.
  Rows output;                    // [layers, cells, heads]

  BODY void operator()(int cell, int row) const {
    const int layer = row / heads, head = row % heads;
    if (head % kHeadsAtOnce) return;
    if (heads - head >= kHeadsAtOnce) return attend<kHeadsAtOnce>(cell, layer, head);
    if constexpr (kHeadsAtOnce > 1) {
      if (heads - head >= 2) attend<2>(cell, layer, head);
      if ((heads - head) % 2) attend<1>(cell, layer, heads - 1);
    }
  }

  // An online softmax over the views, so that each is read once. Each of the lanes of `x` is a voxel.
  template <int kHeads>
  BODY void attend(int cell, int64_t layer, int head) const {
    const int count = columns - cell < kLanes ? columns - cell : kLanes;
    const int64_t first = layer * columns + cell;
    Real x, y, highest[kHeads], total[kHeads] = {};
    cell_centres(cell, width, height, x, y);
    const Real disparity = load(disparities + first, count);
    Channels query[kLanes][kHeads], sums[kLanes][kHeads] = {};
    for (int voxel = 0; voxel < count; ++voxel) {
      UNROLL
      for (int h = 0; h < kHeads; ++h) query[voxel][h] = queries.read((first + voxel) * heads + head + h);
    }
    UNROLL
    for (int h = 0; h < kHeads; ++h) highest[h] = fill(-1e30f);

    for (int m = 0; m < views; ++m) {
      const Corners corners(warps + 12 * m, x, y, disparity, image_width, image_height);
      const int64_t image = static_cast<int64_t>(m) * image_width * image_height;
      Channels value[kLanes];
      float logits[kHeads][kLanes] = {};
      for (int voxel = 0; voxel < count; ++voxel) {
        Channels sum{};
        UNROLL
        for (int i = 0; i < 4; ++i) add_scaled(sum, images.read(image + lane(corners.pixel[i], voxel)), lane(corners.share[i], voxel));
        value[voxel] = sum;
        UNROLL
        for (int h = 0; h < kHeads; ++h) logits[h][voxel] = dot(query[voxel][h], sum);
      }
      if (scores) {
        store(scores + (layer * views + m) * columns + cell, load(logits[0], kLanes), count);
        continue;
      }
      UNROLL
      for (int h = 0; h < kHeads; ++h) {
        const Real logit = load(logits[h], kLanes) + log_view_weights[m], top = larger(logit, highest[h]);
        const Real rescale = exponential(highest[h] - top), share = exponential(logit - top);
        highest[h] = top, total[h] = total[h] * rescale + share;
        for (int voxel = 0; voxel < count; ++voxel) {
          UNROLL
          for (int i = 0; i < kParts; ++i) {
            sums[voxel][h].part[i] = sums[voxel][h].part[i] * lane(rescale, voxel) + value[voxel].part[i] * lane(share, voxel);
          }
        }
      }
    }
    for (int voxel = 0; voxel < count && !scores; ++voxel) {
      UNROLL
      for (int h = 0; h < kHeads; ++h) output.write((first + voxel) * heads + head + h, sums[voxel][h], 1.0f / lane(total[h], voxel));
    }
  }
};
