// The source photos, and sampling them at a point of the target's frustum. structs.py mirrors the structs.
#pragma once

#include "launch.h"

// structs.py explains these five constants. The kernels' PyTorch references use its values, so the tests compare them.
constexpr int kMaxViews = 8;
constexpr int kWeightings = 4;
constexpr float kFeather = 0.01f;
constexpr float kOutsideWeight = 1e-6f;
constexpr float kEdgeExtension = 0.015f;

struct View {
  const int32_t* pixels;  // Four bytes each, as quark_ns/sources/pyramids.py lays them out.
  int width, height;      // Each at least 2.
  float warp[12];         // (x, y, normalised disparity, 1) in the target to (u·w, v·w, w) in the photo.
  float gain[3];          // Brings it to the target's exposure.
  float weight;           // Falls from 1 to 0 before the view leaves the set of sources.
};

// All that changes from frame to frame. Jobs point to it, so that a CUDA graph can replay them.
struct Views {
  View view[kMaxViews];
  int count;
  float near, far;                           // Of the target's frustum.
  float weightings[kWeightings][kMaxViews];  // Weights of the views, under each of which matching costs are averaged.
};

// Where a point falls in a photo, which runs from 0 to 1.
struct Projection {
  Real u, v;
  Real du, dv;  // Their derivatives by the disparity.
  Real inside;  // How far from the photo's edge; negative outside it.
};

// A bilinear sample of a photo.
struct Texel {
  Real channel[4];  // From 0 to 255.
  Real slope[4];    // Derivatives by the disparity. The compiler drops them where they go unused.
};

BODY Projection project(const float* warp, Real x, Real y, Real disparity) {
  Real q[3];
  UNROLL
  for (int i = 0; i < 3; ++i) q[i] = warp[4 * i + 0] * x + warp[4 * i + 1] * y + warp[4 * i + 2] * disparity + warp[4 * i + 3];
  const Real inverse = 1.0f / larger(q[2], fill(1e-6f));
  const Real u = q[0] * inverse, v = q[1] * inverse;
  const Real du = (warp[2] - u * warp[10]) * inverse, dv = (warp[6] - v * warp[10]) * inverse;
  return {u, v, du, dv, 0.5f - larger(magnitude(u - 0.5f), magnitude(v - 0.5f))};
}

// 1 inside the photo, and 0 from its edge on.
BODY Real feathered(const Projection& projection) { return clamped(projection.inside * (1.0f / kFeather), 0.0f, 1.0f); }

// 1 up to the photo's edge, and 0 where the extension of its edge ends.
BODY Real extended(const Projection& projection) { return clamped(1.0f + projection.inside * (1.0f / kEdgeExtension), 0.0f, 1.0f); }

BODY Texel sample(const View& view, const Projection& projection) {
  const Real free_x = projection.u * static_cast<float>(view.width) - 0.5f, x = clamped(free_x, 0.0f, view.width - 1.0f);
  const Real free_y = projection.v * static_cast<float>(view.height) - 0.5f, y = clamped(free_y, 0.0f, view.height - 1.0f);
  const Real dx = x == free_x ? projection.du * static_cast<float>(view.width) : Real{};
  const Real dy = y == free_y ? projection.dv * static_cast<float>(view.height) : Real{};
  const Int left = to_int(smaller(x, fill(view.width - 2.0f))), top = to_int(smaller(y, fill(view.height - 2.0f)));
  const Real across = x - to_real(left), down = y - to_real(top);
  Int corners[4];
  gather_pair(view.pixels, top * view.width + left, corners[0], corners[1]);
  gather_pair(view.pixels + view.width, top * view.width + left, corners[2], corners[3]);
  Texel texel;
  UNROLL
  for (int i = 0; i < 4; ++i) {
    const Real a = to_real(corners[0] >> 8 * i & 255), b = to_real(corners[1] >> 8 * i & 255);
    const Real c = to_real(corners[2] >> 8 * i & 255), d = to_real(corners[3] >> 8 * i & 255);
    const Real upper = mix(a, b, across), lower = mix(c, d, across);
    texel.channel[i] = mix(upper, lower, down);
    texel.slope[i] = mix(b - a, d - c, down) * dx + (lower - upper) * dy;
  }
  // Exposure gains fade out near white, so that clipped pixels stay white.
  UNROLL
  for (int i = 0; i < 3; ++i) {
    const Real square = texel.channel[i] * texel.channel[i] * (1.0f / (255 * 255)), easing = (1.0f - view.gain[i]) * square * square;
    texel.slope[i] *= view.gain[i] + 5.0f * easing;
    texel.channel[i] *= view.gain[i] + easing;
  }
  return texel;
}

// The centre of a cell of a grid whose cells are counted row by row.
BODY void cell_centres(int first, int width, int height, Real& x, Real& y) {
  const Real along = to_real(lane_index() + first % width) + 0.5f, wraps = to_real(to_int(along * (1.0f / width)));
  x = (along - wraps * static_cast<float>(width)) * (1.0f / width);
  y = (wraps + (first / width + 0.5f)) * (1.0f / height);
}
