// The source photos, and sampling them at a point of the target's frustum. kernels.py mirrors the structs.
#pragma once

#include "launch.h"

// quark_ns/sources.py says what these four are. The kernels' twins use its values.
constexpr int kMaxViews = 8;
constexpr float kFeather = 0.01f, kUnseen = 1e-6f, kOverhang = 0.015f;
constexpr int kWeightings = 4;

struct View {
  const int32_t* pixels;  // Four bytes each, as quark_ns/textures.py lays them out.
  int width, height;      // Each at least 2.
  float warp[12];         // (x, y, position, 1) in the target to (u·w, v·w, w) in the photo.
  float gain[3];          // Brings it to the target's exposure.
  float fade;             // Falls from 1 to 0 before it leaves the set.
};

// All that changes from frame to frame. Jobs point to it, so that a CUDA graph can replay them.
struct Views {
  View view[kMaxViews];
  int count;
  float near, far;  // Of the target's frustum.
  float weights[kWeightings][kMaxViews];  // For matching.
};

struct Spot {
  Real u, v;
  Real du, dv;  // Their slopes along the target's ray.
  Real inside;  // How far from the photo's edge; negative outside it.
};

struct Texel {
  Real channel[4];  // From 0 to 255.
  Real slope[4];    // Along the target's ray. The compiler drops them where they go unused.
};

BODY Spot project(const float* warp, Real x, Real y, Real position) {
  Real q[3];
  UNROLL
  for (int i = 0; i < 3; ++i) q[i] = warp[4 * i + 0] * x + warp[4 * i + 1] * y + warp[4 * i + 2] * position + warp[4 * i + 3];
  const Real inverse = 1.0f / larger(q[2], fill(1e-6f));
  const Real u = q[0] * inverse, v = q[1] * inverse;
  const Real du = (warp[2] - u * warp[10]) * inverse, dv = (warp[6] - v * warp[10]) * inverse;
  return {u, v, du, dv, 0.5f - larger(magnitude(u - 0.5f), magnitude(v - 0.5f))};
}

// 1 inside the photo, and 0 from its edge on.
BODY Real seen(const Spot& spot) { return clamped(spot.inside * (1.0f / kFeather), 0.0f, 1.0f); }

// 1 up to the photo's edge, and 0 once its edge has been drawn out too far.
BODY Real reached(const Spot& spot) { return clamped(1.0f + spot.inside * (1.0f / kOverhang), 0.0f, 1.0f); }

BODY Texel sample(const View& view, const Spot& spot) {
  const Real free_x = spot.u * static_cast<float>(view.width) - 0.5f, x = clamped(free_x, 0.0f, view.width - 1.0f);
  const Real free_y = spot.v * static_cast<float>(view.height) - 0.5f, y = clamped(free_y, 0.0f, view.height - 1.0f);
  const Real dx = x == free_x ? spot.du * static_cast<float>(view.width) : Real{};
  const Real dy = y == free_y ? spot.dv * static_cast<float>(view.height) : Real{};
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
  // The gain lets go in the highlights, so that what the camera clipped stays white.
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
