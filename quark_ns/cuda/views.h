// The source photos, and sampling them at a point of the target's frustum. kernels.py mirrors the structs.
#pragma once

#include "lanes.h"

// These come from quark_ns/sources.py, through the compiler's command line.
constexpr int kMaxViews = MAX_VIEWS;
constexpr float kFeather = FEATHER;
constexpr float kUnseen = UNSEEN;
constexpr float kOverhang = OVERHANG;

struct View {
  const int32_t* pixels;  // Four bytes each, as quark_ns/textures.py lays them out.
  int width, height;      // Each at least 2.
  float warp[3][4];       // (x, y, position, 1) in the target to (u·w, v·w, w) in the photo.
  float gain[3];          // Brings it to the target's exposure.
  float fade;             // Falls from 1 to 0 before it leaves the set.
};

struct Views {
  View view[kMaxViews];
  int count;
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

BODY Spot project(const View& view, Real x, Real y, Real position) {
  Real q[3];
  UNROLL
  for (int i = 0; i < 3; ++i) q[i] = view.warp[i][0] * x + view.warp[i][1] * y + view.warp[i][2] * position + view.warp[i][3];
  const Real inverse = 1.0f / larger(q[2], fill(1e-6f));
  const Real u = q[0] * inverse, v = q[1] * inverse;
  const Real du = (view.warp[0][2] - u * view.warp[2][2]) * inverse, dv = (view.warp[1][2] - v * view.warp[2][2]) * inverse;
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
