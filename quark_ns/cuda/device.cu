// Runs the kernel bodies on the GPU, a thread for each element. Each entry returns an error's text, or null.

#include <cuda_runtime.h>

#include "jobs.h"

constexpr int kBlock = 128;

template <typename Job>
__global__ void __launch_bounds__(kBlock) kernel(const Job job) {
  const int64_t index = static_cast<int64_t>(blockIdx.x) * kBlock + threadIdx.x;
  if (index < static_cast<int64_t>(job.columns) * job.rows) job(index % job.columns, index / job.columns);
}

template <typename Job>
static const char* run(const Job& job, cudaStream_t stream) {
  const int64_t blocks = (static_cast<int64_t>(job.columns) * job.rows + kBlock - 1) / kBlock;
  kernel<<<blocks, kBlock, 0, stream>>>(job);
  const cudaError_t status = cudaGetLastError();
  return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}

#define ENTRY(Job) \
  extern "C" const char* run_##Job(const Job* job, cudaStream_t stream) { return run(*job, stream); }
JOBS(ENTRY)
