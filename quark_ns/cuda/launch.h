// How a job's elements are shared among a GPU's threads.
#pragma once

#include "lanes.h"

// The threads in a block.
constexpr int kBlock = 128;

// Whether a job's elements add to the same outputs, so that the host must not split its rows among threads.
template <typename Job>
inline constexpr bool kScatters = false;

template <typename Job>
int64_t blocks_for(const Job& job) {
  return (static_cast<int64_t>(job.columns) * job.rows + kBlock - 1) / kBlock;
}

template <typename Job>
BODY void run_thread(const Job& job, int64_t block, int thread) {
  const int64_t index = block * kBlock + thread;
  if (index < static_cast<int64_t>(job.columns) * job.rows) job(index % job.columns, index / job.columns);
}
