// Runs the kernel bodies on the host's threads, which are torch's. Each entry returns an error's text, or null.

#include "composite.h"
#include "matching.h"

template <typename Job>
static const char* run(const Job& shared, int threads) {
#pragma omp parallel num_threads(threads)
  {
    const Job job = shared;  // A copy that no store can alias.
    const int chunk = 1 + 2048 / job.columns;
#pragma omp for schedule(dynamic, chunk)
    for (int row = 0; row < job.rows; ++row) {
      for (int column = 0; column < job.columns; column += kLanes) job(column, row);
    }
  }
  return nullptr;
}

extern "C" {
const char* composite(const Composite* job, intptr_t threads) { return run(*job, threads); }
const char* sweep(const Sweep* job, intptr_t threads) { return run(*job, threads); }
const char* disagree(const Disagree* job, intptr_t threads) { return run(*job, threads); }
}
