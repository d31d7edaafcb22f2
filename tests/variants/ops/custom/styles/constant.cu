// A filter in constant memory, and a variable that has the name of a parameter.
__constant__ float d_filter[64];

__global__ void correlate(float* out, const float* signal, int n, int f) {
    extern __shared__ float window[];
    const int block_size = blockDim.x, first = blockIdx.x * block_size;
    for (int i = threadIdx.x; i < block_size + f - 1; i += block_size)
        window[i] = first + i < n + f - 1 ? signal[first + i] : 0.0f;
    __syncthreads();
    float sum = 0;
    for (int i = 0; i < f; i++) sum += d_filter[i] * window[threadIdx.x + i];
    if (first + threadIdx.x < n) out[first + threadIdx.x] = sum;
}
