// A point's features, which lie side by side in memory as float32 or bfloat16. Here the lanes are channels.
#pragma once

#include "views.h"

// The network's width, and the vectors that hold so many channels.
constexpr int kChannels = 32;
constexpr int kParts = kChannels / kLanes;

struct Channels {
  Real part[kParts];
};

// Rows of kChannels numbers, each starting on 16 bytes.
struct Rows {
  void* data;
  int is_bfloat16;

  BODY Channels read(int64_t row) const {
    Channels result;
    if (is_bfloat16) {
      const auto* from = static_cast<const uint16_t*>(__builtin_assume_aligned(data, 16)) + row * kChannels;
      UNROLL
      for (int i = 0; i < kParts; ++i) result.part[i] = load_bfloat16(from + i * kLanes);
    } else {
      const auto* from = static_cast<const float*>(__builtin_assume_aligned(data, 16)) + row * kChannels;
      UNROLL
      for (int i = 0; i < kParts; ++i) result.part[i] = load(from + i * kLanes, kLanes);
    }
    return result;
  }

  BODY void write(int64_t row, const Channels& values, float scale) const {
    if (is_bfloat16) {
      auto* to = static_cast<uint16_t*>(__builtin_assume_aligned(data, 16)) + row * kChannels;
      UNROLL
      for (int i = 0; i < kParts; ++i) store_bfloat16(to + i * kLanes, values.part[i] * scale);
    } else {
      auto* to = static_cast<float*>(__builtin_assume_aligned(data, 16)) + row * kChannels;
      UNROLL
      for (int i = 0; i < kParts; ++i) store(to + i * kLanes, values.part[i] * scale, kLanes);
    }
  }
};

BODY void add_scaled(Channels& sum, const Channels& values, float scale) {
  UNROLL
  for (int i = 0; i < kParts; ++i) sum.part[i] += values.part[i] * scale;
}

BODY float dot(const Channels& a, const Channels& b) {
  Real sum{};
  UNROLL
  for (int i = 0; i < kParts; ++i) sum += a.part[i] * b.part[i];
  return lane_sum(sum);
}

// The bilinear footprint of a point in a view. A pixel outside the image has no share, and the index of one inside.
struct Corners {
  Int pixel[4];
  Real share[4];

  BODY Corners(const float* warp, Real x, Real y, Real disparity, int width, int height) {
    const Projection projection = project(warp, x, y, disparity);
    const Real across = clamped(projection.u * static_cast<float>(width) + 0.5f, 0.0f, width + 1.0f);
    const Real down = clamped(projection.v * static_cast<float>(height) + 0.5f, 0.0f, height + 1.0f);
    const Real right = to_real(to_int(across)), below = to_real(to_int(down));
    UNROLL
    for (int i = 0; i < 4; ++i) {
      const Real column = right + (i % 2 - 1.0f), row = below + (i / 2 - 1.0f);
      const Real inner_column = clamped(column, 0.0f, width - 1.0f), inner_row = clamped(row, 0.0f, height - 1.0f);
      const Real sideways = i % 2 ? across - right : 1.0f - (across - right), upward = i / 2 ? down - below : 1.0f - (down - below);
      pixel[i] = to_int(inner_row) * width + to_int(inner_column);
      share[i] = (column == inner_column ? sideways : Real{}) * (row == inner_row ? upward : Real{});
    }
  }
};
