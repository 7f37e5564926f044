/* What translated PTX is made of. Every register is 64 raw bits. */
#include <stdint.h>

typedef uint8_t u8, b8;
typedef uint16_t u16, b16;
typedef uint32_t u32, b32;
typedef uint64_t u64, b64;
typedef int8_t s8;
typedef int16_t s16;
typedef int32_t s32;
typedef int64_t s64;
typedef _Bool pred;

enum { DONE, MISALIGNED, OUT_OF_BOUNDS, DIVERGED, AT_SHUFFLE, AT_BARRIER };

static inline float f32(u64 bits) { return (union { u32 raw; float real; }){bits}.real; }
static inline double f64(u64 bits) { return (union { u64 raw; double real; }){bits}.real; }
static inline u64 f32_bits(float real) { return (union { float real; u32 raw; }){real}.raw; }
static inline u64 f64_bits(double real) { return (union { double real; u64 raw; }){real}.raw; }

static inline float from_f16(u64 bits) { return (union { u16 raw; _Float16 real; }){bits}.real; }

static inline u64 to_f16(float real) {
    return real != real ? 0x7fff : (union { _Float16 real; u16 raw; }){real}.raw;
}

static inline u64 to_bf16(float real) {
    u32 bits = f32_bits(real), rest = bits & 0xffff, kept = bits >> 16;
    return real != real ? 0x7fff : kept + (rest > 0x8000 || (rest == 0x8000 && kept % 2));
}

/* For each approximate instruction, the end of its documented error that it gives: -1, 0 or 1. */
enum { EX2, LG2, RCP, SQRT, DIV, RSQRT };
int leaning[6];

static inline int is_plain(double real) { return real != 0 && real - real == 0; }
static inline float flushed(float real) { return __builtin_fabsf(real) < 0x1p-126f ? real * 0 : real; }

static inline float off_by(float real, int ulps) {
    for (int step = 0; is_plain(real) && step < __builtin_abs(ulps); step++)
        real = __builtin_nextafterf(real, ulps > 0 ? real * __builtin_inff() : 0);
    return real;
}

static inline float ex2(float a) { return a == 0 ? 1 : off_by(__builtin_exp2(a), 2 * leaning[EX2]); }
static inline float rcp(float a) { return off_by(1 / a, leaning[RCP]); }
static inline float root(float a) { return __builtin_sqrt(a) * (1 + 0x1p-23 * leaning[SQRT]); }
static inline float rsqrt(float a) { return (1 + 0x1p-22 * leaning[RSQRT]) / __builtin_sqrt(a); }
static inline float quotient(float a, float b) { return off_by(a / b, 2 * leaning[DIV]); }

static inline float lg2(float a) {
    double exact = __builtin_log2(a), error = 0x1p-22 * leaning[LG2];
    return 0.5 < a && a < 2 ? exact + error : exact * (1 + error);
}

/* Four bytes out of eight, each chosen by a digit of `selector`, whose high bit asks for the sign. */
static inline u32 permuted(u32 low, u32 high, u32 selector) {
    u32 result = 0;
    for (int place = 0; place < 4; place++, selector >>= 4) {
        s8 byte = ((u64)high << 32 | low) >> 8 * (selector & 7);
        result |= (u32)(u8)(selector & 8 ? byte >> 7 : byte) << 8 * place;
    }
    return result;
}

/* `regions` holds pairs of a start and an end, and then zeros. */
static inline int refusal(u64 address, u64 size, const u64 *regions) {
    if (address % size) return MISALIGNED;
    for (; regions[1]; regions += 2)
        if (regions[0] <= address && address < regions[1] && size <= regions[1] - address) return DONE;
    return OUT_OF_BOUNDS;
}
