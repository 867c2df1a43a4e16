// The source photos, and sampling them at a point of the target's frustum. kernels.py mirrors the structs.
#pragma once

#include "lanes.h"

// These come from quark_ns/sources.py, through the compiler's command line.
constexpr int kMaxViews = MAX_VIEWS;
constexpr float kFeather = FEATHER;
constexpr float kUnseen = UNSEEN;

struct View {
  const int32_t* pixels;  // Bytes of red, green, blue and usable. All are 0 where the photo is masked.
  int width, height;      // Each at least 2.
  float warp[3][4];       // (x, y, position, 1) in the target to (u·w, v·w, w) in the photo.
  float closeness;        // Its weight when matching.
};

struct Views {
  View view[kMaxViews];
  int count;
};

struct Spot {
  Real u, v;
  Real seen;  // 1 inside the photo, fading at its edge to kUnseen.
};

struct Texel {
  Real channel[4];  // From 0 to 255.
};

BODY Spot project(const View& view, Real x, Real y, Real position) {
  Real q[3];
  UNROLL
  for (int i = 0; i < 3; ++i) q[i] = view.warp[i][0] * x + view.warp[i][1] * y + view.warp[i][2] * position + view.warp[i][3];
  const Real inverse = 1.0f / larger(q[2], fill(1e-6f));
  const Real u = q[0] * inverse, v = q[1] * inverse;
  const Real inside = 0.5f - larger(magnitude(u - 0.5f), magnitude(v - 0.5f));
  return {u, v, clamped(inside * (1.0f / kFeather), kUnseen, 1.0f)};
}

BODY Texel sample(const View& view, const Spot& spot) {
  const Real x = clamped(spot.u * static_cast<float>(view.width) - 0.5f, 0.0f, view.width - 1.0f);
  const Real y = clamped(spot.v * static_cast<float>(view.height) - 0.5f, 0.0f, view.height - 1.0f);
  const Int left = to_int(smaller(x, fill(view.width - 2.0f))), top = to_int(smaller(y, fill(view.height - 2.0f)));
  const Real across = x - to_real(left), down = y - to_real(top);
  Int a, b, c, d;
  gather_pair(view.pixels, top * view.width + left, a, b);
  gather_pair(view.pixels + view.width, top * view.width + left, c, d);
  Texel texel;
  UNROLL
  for (int i = 0; i < 4; ++i) {
    const Real upper = mix(to_real(a >> 8 * i & 255), to_real(b >> 8 * i & 255), across);
    texel.channel[i] = mix(upper, mix(to_real(c >> 8 * i & 255), to_real(d >> 8 * i & 255), across), down);
  }
  return texel;
}
