// The number types that kernel bodies are written in: one lane on the GPU, a vector of them on the host.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

#ifdef __CUDACC__
#define BODY __host__ __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#else
#define BODY inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")
#endif

// Other threads of a GPU may be adding to the same number.
BODY void add_one_to(float* to, float value) {
#ifdef __CUDA_ARCH__
  atomicAdd(to, value);
#else
  *to += value;
#endif
}

// AS_DEVICE gives a host build the GPU's types, for tests.
#if defined(__CUDACC__) || defined(AS_DEVICE)

constexpr int kLanes = 1;
using Real = float;
using Int = int32_t;
using Bits = uint32_t;
using Halves = uint16_t;

BODY Int lane_index() { return 0; }
BODY Int to_int(Real x) { return static_cast<Int>(x); }
BODY Real to_real(Int x) { return static_cast<Real>(x); }
BODY bool any_lane(bool mask) { return mask; }
BODY Real exponential(Real x) { return expf(x); }
BODY Real load(const float* from, int) { return *from; }
BODY void store(float* to, Real value, int) { *to = value; }
BODY void add_to(float* to, Real value) { add_one_to(to, value); }
BODY float lane(Real x, int) { return x; }
BODY int lane(Int x, int) { return x; }
BODY float lane_sum(Real x) { return x; }
BODY Bits widened(Halves x) { return x; }
BODY Halves narrowed(Bits x) { return static_cast<Halves>(x); }

// Two neighbouring pixels for each lane.
BODY void gather_pair(const int32_t* pixels, Int at, Int& first, Int& second) {
  first = pixels[at];
  second = pixels[at + 1];
}

// Reads two nearby elements of a row for each lane.
struct Window {
  Int low, high;
  BODY Window(Int low, Int high, int) : low(low), high(high) {}
  BODY void read(const float* row, Real& first, Real& second) const {
    first = row[low];
    second = row[high];
  }
};

#else

#ifdef __AVX2__
#include <immintrin.h>
#endif

#if defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX2__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif
using Real = float __attribute__((vector_size(4 * kLanes)));
using Int = int32_t __attribute__((vector_size(4 * kLanes)));
using Bits = uint32_t __attribute__((vector_size(4 * kLanes)));
using Halves = uint16_t __attribute__((vector_size(2 * kLanes)));

BODY float lane(const Real& x, int index) { return x[index]; }
BODY int lane(const Int& x, int index) { return x[index]; }
BODY Halves narrowed(Bits x) { return __builtin_convertvector(x, Halves); }

BODY Bits widened(Halves x) {
#if defined(__AVX512F__)
  return (Bits)_mm512_cvtepu16_epi32((__m256i)x);
#elif defined(__AVX2__)
  return (Bits)_mm256_cvtepu16_epi32((__m128i)x);
#else
  return __builtin_convertvector(x, Bits);
#endif
}

BODY float lane_sum(Real x) {
#if defined(__AVX512F__)
  return _mm512_reduce_add_ps(x);
#elif defined(__AVX2__)
  const __m128 four = _mm256_castps256_ps128(x) + _mm256_extractf128_ps(x, 1), two = four + _mm_movehl_ps(four, four);
  return two[0] + two[1];
#else
  return x[0] + x[1] + x[2] + x[3];
#endif
}

BODY Int lane_index() {
  Int index{};
  for (int lane = 0; lane < kLanes; ++lane) index[lane] = lane;
  return index;
}
BODY Int to_int(Real x) { return __builtin_convertvector(x, Int); }
BODY Real to_real(Int x) { return __builtin_convertvector(x, Real); }

BODY bool any_lane(Int mask) {
#if defined(__AVX512F__)
  return _mm512_test_epi32_mask((__m512i)mask, (__m512i)mask);
#elif defined(__AVX2__)
  return _mm256_movemask_ps((__m256)mask);
#else
  return mask[0] | mask[1] | mask[2] | mask[3];
#endif
}

// Good to a relative 1e-5. It saturates instead of overflowing.
BODY Real exponential(Real x) {
  x = x > -80.0f ? x : -80.0f;
  x = (x < 80.0f ? x : 80.0f) * 1.44269504f;
  const Int exponent = to_int(x + 127.5f);
  const Real f = (x - to_real(exponent - 127)) * 0.693147181f;
  return (1.0f + f * (1.0f + f * (0.5f + f * (1.0f / 6 + f * (1.0f / 24 + f * (1.0f / 120)))))) * (Real)(exponent << 23);
}

// These two touch at most `count` lanes.
BODY Real load(const float* from, int count) {
  Real value{};
  count >= kLanes ? std::memcpy(&value, from, sizeof value) : std::memcpy(&value, from, count * sizeof(float));
  return value;
}
BODY void store(float* to, Real value, int count) {
  count >= kLanes ? std::memcpy(to, &value, sizeof value) : std::memcpy(to, &value, count * sizeof(float));
}

BODY void add_to(float* to, Real value) { store(to, load(to, kLanes) + value, kLanes); }

BODY void gather_pair(const int32_t* pixels, Int at, Int& first, Int& second) {
#if defined(__AVX512F__)
  const __m512i low = _mm512_i32gather_epi64(_mm512_castsi512_si256((__m512i)at), pixels, 4);
  const __m512i high = _mm512_i32gather_epi64(_mm512_extracti64x4_epi64((__m512i)at, 1), pixels, 4);
  first = (Int)_mm512_permutex2var_epi32(low, (__m512i)(2 * lane_index()), high);
  second = (Int)_mm512_permutex2var_epi32(low, (__m512i)(2 * lane_index() + 1), high);
#elif defined(__AVX2__)
  first = (Int)_mm256_i32gather_epi32(pixels, (__m256i)at, 4);
  second = (Int)_mm256_i32gather_epi32(pixels + 1, (__m256i)at, 4);
#else
  first = Int{pixels[at[0]], pixels[at[1]], pixels[at[2]], pixels[at[3]]};
  second = Int{pixels[at[0] + 1], pixels[at[1] + 1], pixels[at[2] + 1], pixels[at[3] + 1]};
#endif
}

BODY Real permute(Real values, Int order) {
#if defined(__AVX512F__)
  return _mm512_permutexvar_ps((__m512i)order, values);
#elif defined(__AVX2__)
  return _mm256_permutevar8x32_ps(values, (__m256i)order);
#else
  return Real{values[order[0]], values[order[1]], values[order[2]], values[order[3]]};
#endif
}

// When upsampling, the indices rise slowly, so one load holds what every lane wants.
struct Window {
  Int low, high;
  int start;
  BODY Window(Int low, Int high, int size) : low(low), high(high), start(low[0] < size - kLanes ? low[0] : size - kLanes) {
    if (high[kLanes - 1] - start >= kLanes) start = -1;
  }
  BODY void read(const float* row, Real& first, Real& second) const {
    if (start >= 0) {
      const Real values = load(row + start, kLanes);
      first = permute(values, low - start);
      second = permute(values, high - start);
      return;
    }
    float a[kLanes], b[kLanes];
    for (int lane = 0; lane < kLanes; ++lane) a[lane] = row[low[lane]], b[lane] = row[high[lane]];
    first = load(a, kLanes);
    second = load(b, kLanes);
  }
};

#endif

BODY Real fill(float x) { return Real{} + x; }
// Each gives `b` where `a` is NaN, which keeps a sample inside its photo whatever the inputs.
BODY Real smaller(Real a, Real b) { return a < b ? a : b; }
BODY Real larger(Real a, Real b) { return a > b ? a : b; }
BODY Real clamped(Real x, float low, float high) { return smaller(larger(x, fill(low)), fill(high)); }
BODY Real magnitude(Real x) { return larger(x, -x); }
BODY Real mix(Real a, Real b, Real t) { return a + (b - a) * t; }
BODY Real sigmoid(Real x) { return 1.0f / (1.0f + exponential(-x)); }

// The centres of the pixels from `first`, where the image runs from 0 to 1.
BODY Real centres(int first, int size) { return (to_real(lane_index() + first) + 0.5f) * (1.0f / size); }

// A bfloat16 is the upper half of a float.
BODY Real load_bfloat16(const uint16_t* from) {
#if defined(__CUDACC__)
  const Halves halves = *from;
#else
  Halves halves;
  std::memcpy(&halves, from, sizeof halves);
#endif
  const Bits bits = widened(halves) << 16;
  Real value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

BODY void store_bfloat16(uint16_t* to, Real value) {
  Bits bits;
  memcpy(&bits, &value, sizeof bits);
  const Halves halves = narrowed((bits + 0x7fffu + (bits >> 16 & 1u)) >> 16);
#if defined(__CUDACC__)
  *to = halves;
#else
  std::memcpy(to, &halves, sizeof halves);
#endif
}
