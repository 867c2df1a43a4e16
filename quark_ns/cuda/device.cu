// Runs the kernel bodies on the GPU, a thread for each element. Each entry returns an error's text, or null.

#include <cuda_runtime.h>

#include "jobs.h"

template <typename Job>
__global__ void __launch_bounds__(kBlock) kernel(const Job job) {
  run_thread(job, blockIdx.x, threadIdx.x);
}

template <typename Job>
static const char* run(const Job& job, cudaStream_t stream) {
  kernel<<<blocks_for(job), kBlock, 0, stream>>>(job);
  const cudaError_t status = cudaGetLastError();
  return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}

#define ENTRY(Job) \
  extern "C" const char* run_##Job(const Job* job, cudaStream_t stream) { return run(*job, stream); }
JOBS(ENTRY)
