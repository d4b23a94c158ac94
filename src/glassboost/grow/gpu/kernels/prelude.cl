// One spelling for what CUDA C++ and OpenCL C spell differently. The files after this one use
// nothing else of either language. The host defines the constants that they share with it.
//
// Every grid has one dimension. Scalar arguments are i64 or double. No barrier is conditional.

#ifdef __CUDACC__

typedef long long i64;
typedef unsigned long long u64;
#define KERNEL(threads) extern "C" __global__ void __launch_bounds__(threads)
#define FUNCTION static __device__ __forceinline__
#define GLOBAL
#define LOCAL
#define SHARED __shared__
#define THREAD ((int)threadIdx.x)
#define GROUP ((i64)blockIdx.x)
#define BARRIER __syncthreads()
#define ATOMIC_ADD32(place, value) atomicAdd(place, value)
#define ATOMIC_MAX32(place, value) atomicMax(place, value)
#define ATOMIC_ADD64(place, value) ((i64)atomicAdd((u64*)(place), (u64)(value)))
#define BITS_OF_FLOAT(x) __float_as_int(x)
#define FLOAT_OF_BITS(x) __int_as_float(x)
#define BITS_OF_DOUBLE(x) __double_as_longlong(x)
#define DOUBLE_OF_BITS(x) __longlong_as_double(x)
#define ROOT32(x) sqrtf(x)
#define ATOMIC_OR32(place, value) atomicOr(place, value)
#define COUNT_BITS(x) __popc(x)
// Set bit THREAD % 32 of a local word that starts as 0, if `flag` holds. All threads must call this.
#define NOTE_FLAG(word, flag) *(word) = __ballot_sync(0xFFFFFFFF, flag)
// More than 48 KiB of local words, whose size the host gives at the launch.
#define LARGE_SHARED(name, count) extern __shared__ unsigned int name[]

#else

#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
// A fused multiply-add rounds once where the CPU rounds twice.
#pragma OPENCL FP_CONTRACT OFF
typedef long i64;
typedef unsigned long u64;
#define KERNEL(threads) __kernel __attribute__((reqd_work_group_size(threads, 1, 1))) void
// PoCL 3.1 crashes on a function that is given local memory and is not inlined.
#define FUNCTION static inline __attribute__((always_inline))
#define GLOBAL __global
#define LOCAL __local
#define SHARED __local
#define THREAD ((int)get_local_id(0))
#define GROUP ((i64)get_group_id(0))
#define BARRIER barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define ATOMIC_ADD32(place, value) atomic_add(place, value)
#define ATOMIC_MAX32(place, value) atomic_max(place, value)
#define ATOMIC_ADD64(place, value) atom_add(place, value)
#define BITS_OF_FLOAT(x) as_int(x)
#define FLOAT_OF_BITS(x) as_float(x)
#define BITS_OF_DOUBLE(x) as_long(x)
#define DOUBLE_OF_BITS(x) as_double(x)
#define ROOT32(x) sqrt(x)
#define ATOMIC_OR32(place, value) atomic_or(place, value)
#define COUNT_BITS(x) popcount(x)
#define NOTE_FLAG(word, flag) if (flag) atomic_or(word, 1u << THREAD % 32)
#define LARGE_SHARED(name, count) __local unsigned int name[count]

#endif

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;

#define UNROLL _Pragma("unroll")
#define LEAST(a, b) ((b) < (a) ? (b) : (a))
#define MOST(a, b) ((b) > (a) ? (b) : (a))

// Visit one group's tile of `0:count`. Neighbouring threads take neighbouring items.
#define FOR_TILE(i, tile, count) \
  for (i64 i = (tile) * TILE + THREAD; i < LEAST(((tile) + 1) * TILE, count); i += THREADS)

FUNCTION i64 tiles_in(i64 count) { return (count + TILE - 1) / TILE; }

// The first place in `low:high` that holds `value` or more.
FUNCTION i64 first_from(GLOBAL const u32* ascending, i64 low, i64 high, i64 value) {
  while (low < high) {
    i64 middle = (low + high) >> 1;
    if (ascending[middle] < value) low = middle + 1; else high = middle;
  }
  return low;
}

// Bin codes are `width` bytes wide. All threads take the same branch.
FUNCTION u32 code_at(GLOBAL const u8* codes, i64 width, i64 cell) {
  if (width == 1) return codes[cell];
  return width == 2 ? ((GLOBAL const u16*)codes)[cell] : ((GLOBAL const u32*)codes)[cell];
}

// Add to a 64-bit sum held as two words. Cards add 32 bits in local memory natively, but 64 bits
// only by a loop of compare-and-swap.
FUNCTION void add_in_words(LOCAL u32* low, LOCAL u32* high, i64 value) {
  u32 addend = (u32)value, before = ATOMIC_ADD32(low, addend);
  u32 upper = (u32)((u64)value >> 32) + (before + addend < addend);
  if (upper) ATOMIC_ADD32(high, upper);
}

FUNCTION i64 from_words(u32 low, u32 high) { return (i64)((u64)high << 32 | low); }
