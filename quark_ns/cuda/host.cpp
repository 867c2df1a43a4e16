// Runs the kernel bodies on the host's threads, which are torch's. Each entry returns an error's text, or null.

#include "jobs.h"

// A thread takes this many columns through several rows, which read the same parts of the photos.
constexpr int kRun = 1024;

template <typename Job>
static const char* run(const Job& shared, int threads) {
#pragma omp parallel num_threads(threads)
  {
    const Job job = shared;  // A copy that no store can alias.
    const int runs = (job.columns + kRun - 1) / kRun;
#pragma omp for schedule(dynamic, 4)
    for (int index = 0; index < runs * job.rows; ++index) {
      const int first = index / job.rows * kRun, end = first + kRun < job.columns ? first + kRun : job.columns;
      for (int column = first; column < end; column += kLanes) job(column, index % job.rows);
    }
  }
  return nullptr;
}

#define ENTRY(Job) \
  extern "C" const char* run_##Job(const Job* job, intptr_t threads) { return run(*job, threads); }
JOBS(ENTRY)
