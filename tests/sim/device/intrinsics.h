/* The device functions that involve one thread alone. Fast approximations are exact here. */
#ifndef SLUICE_TESTS_SIM_DEVICE_INTRINSICS_H
#define SLUICE_TESTS_SIM_DEVICE_INTRINSICS_H

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <limits.h>
#include <math.h>
#include <type_traits>

#include "kernels/formats/floats.h"
#include "tests/sim/device/machine.h"

/* glibc declares these names for its own use. */
#define __expf expf
#define __logf logf
#define __log2f log2f
#define __sinf sinf
#define __cosf cosf
#define __sincosf sincosf
#define __fmaf_rn fmaf

template <typename A, typename B> std::common_type_t<A, B> min(A a, B b) {
    using T = std::common_type_t<A, B>;
    return (T)b < (T)a || a != a ? (T)b : (T)a;
}

template <typename A, typename B> std::common_type_t<A, B> max(A a, B b) {
    using T = std::common_type_t<A, B>;
    return (T)b > (T)a || a != a ? (T)b : (T)a;
}

template <typename T> T __ldg(const T *address) {
    return *address;
}

#define __ldcg __ldg
#define __ldcs __ldg

inline float rsqrtf(float x) {
    return 1 / sqrtf(x);
}

inline float __fdividef(float x, float y) {
    return x / y;
}

inline float __frcp_rn(float x) {
    return 1 / x;
}

inline float __fmul_rn(float x, float y) {
    return x * y;
}

inline float __fadd_rn(float x, float y) {
    return x + y;
}

/* Conversions saturate, and take NaN to zero. */
inline int __float2int_rn(float x) {
    return isnan(x) ? 0 : (int)fmin(fmax(rintf(x), (double)INT_MIN), (double)INT_MAX);
}

inline float __uint_as_float(unsigned bits) {
    return float_from_bits(bits);
}

inline float __int_as_float(int bits) {
    return float_from_bits((unsigned)bits);
}

inline unsigned __float_as_uint(float x) {
    return float_to_bits(x);
}

inline int __float_as_int(float x) {
    return (int)float_to_bits(x);
}

inline int __popc(unsigned x) {
    return __builtin_popcount(x);
}

inline int __ffs(int x) {
    return __builtin_ffs(x);
}

inline int __clz(int x) {
    return x ? __builtin_clz((unsigned)x) : 32;
}

inline unsigned __umulhi(unsigned x, unsigned y) {
    return (unsigned)((uint64_t)x * y >> 32);
}

/* Each nibble of the selector picks, by its low three bits, one of the eight bytes of y:x. */
inline unsigned __byte_perm(unsigned x, unsigned y, unsigned selector) {
    uint64_t bytes = (uint64_t)y << 32 | x;
    unsigned result = 0;
    for (int i = 0; i < 4; i++) {
        result |= (unsigned)(bytes >> 8 * (selector >> 4 * i & 7) & 0xFF) << 8 * i;
    }
    return result;
}

template <typename T> T __dp4a(T a, T b, T sum) {
    static_assert(std::is_same_v<T, int> || std::is_same_v<T, unsigned>);
    using Byte = std::conditional_t<std::is_signed_v<T>, int8_t, uint8_t>;
    for (int shift = 0; shift < 32; shift += 8) {
        sum = (T)((unsigned)sum + (unsigned)((Byte)(a >> shift) * (Byte)(b >> shift)));
    }
    return sum;
}

/* In double, so that the product is not rounded before the sum. */
inline __half __hfma(__half a, __half b, __half c) {
    return __double2half((double)(float)a * (float)b + (float)c);
}

inline __nv_bfloat16 __hfma(__nv_bfloat16 a, __nv_bfloat16 b, __nv_bfloat16 c) {
    return __double2bfloat16((double)(float)a * (float)b + (float)c);
}

template <typename Pair> Pair __hfma2(Pair a, Pair b, Pair c) {
    return Pair(__hfma(a.x, b.x, c.x), __hfma(a.y, b.y, c.y));
}

#endif
