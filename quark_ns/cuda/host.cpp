// Runs the kernel bodies on the host's threads, which are torch's. Each entry returns an error's text, or null.

#include "jobs.h"

#ifdef AS_DEVICE

template <typename Job>
static const char* run(const Job& job, int) {
  for (int64_t block = 0; block < blocks_for(job); ++block) {
    for (int thread = 0; thread < kBlock; ++thread) run_thread(job, block, thread);
  }
  return nullptr;
}

#else

// A thread takes this many columns through several rows, which read the same parts of the photos.
constexpr int kRun = 1024;

template <typename Job>
static const char* run(const Job& shared, int threads) {
#pragma omp parallel num_threads(threads)
  {
    const Job job = shared;  // A copy that no store can alias.
    const int length = kScatters<Job> ? job.columns : kRun, runs = (job.columns + length - 1) / length;
#pragma omp for schedule(dynamic, kScatters<Job> ? 1 : 4)
    for (int index = 0; index < runs * job.rows; ++index) {
      const int first = index / job.rows * length, end = first + length < job.columns ? first + length : job.columns;
      for (int column = first; column < end; column += kLanes) job(column, index % job.rows);
    }
  }
  return nullptr;
}

#endif

#define ENTRY(Job) \
  extern "C" const char* run_##Job(const Job* job, intptr_t threads) { return run(*job, threads); }
JOBS(ENTRY)
