// Elementary functions, operation for operation as `foundation/portable_math.py` has them.

#define LN2_HIGH 0.6931471803691238
#define LN2_LOW 1.9082149292705877e-10
#define LN2 0.6931471805599453
// Adding this rounds a double to an integer, and leaves that integer in the low bits.
#define ROUNDER 6755399441055744.0
#define BITS_OF_ROOT_HALF 0x3FE6A09E667F3BCD
#define BITS_OF_INFINITY 0x7FF0000000000000
#define BITS_OF_NAN 0x7FF8000000000000

// `scalar_exp32`
FUNCTION float portable_exp(float x) {
  double wide = x > 110.0f ? 110.0 : x < -110.0f ? -110.0 : (double)x;
  double rounded = wide * (1 / LN2) + ROUNDER;
  double r = wide - (rounded - ROUNDER) * LN2, square = r * r;
  double odd = ((1.0 / 362880 * square + 1.0 / 5040) * square + 1.0 / 120) * square + 1.0 / 6;
  double even = ((1.0 / 40320 * square + 1.0 / 720) * square + 1.0 / 24) * square + 1.0 / 2;
  double mantissa = (1.0 + r) + square * (odd * r + even);
  return (float)(mantissa * DOUBLE_OF_BITS((i64)(((u64)BITS_OF_DOUBLE(rounded) + 1023) << 52)));
}

// `scalar_sigmoid32`
FUNCTION float portable_sigmoid(float x) {
  return 1.0f / (portable_exp(-x > 88.7f ? 88.7f : -x) + 1.0f);
}

// `scalar_log`
FUNCTION double portable_log64(double x) {
  double infinity = DOUBLE_OF_BITS((i64)BITS_OF_INFINITY);
  if (x < 0.0) return DOUBLE_OF_BITS((i64)BITS_OF_NAN);
  if (x == 0.0) return -infinity;
  if (!(x < infinity)) return x;
  int is_subnormal = x < 2.2250738585072014e-308;
  i64 bits = BITS_OF_DOUBLE(x * (is_subnormal ? 18014398509481984.0 : 1.0));  // 2^54
  i64 exponent = (bits - BITS_OF_ROOT_HALF) >> 52;
  double f = DOUBLE_OF_BITS(bits - (i64)((u64)exponent << 52)) - 1.0;
  double k = (double)(int)exponent - (is_subnormal ? 54.0 : 0.0);
  double s = f / (2.0 + f), z = s * s, square = z * z;
  double odd = (((2.0 / 21 * square + 2.0 / 17) * square + 2.0 / 13) * square + 2.0 / 9) * square;
  double even = (((2.0 / 19 * square + 2.0 / 15) * square + 2.0 / 11) * square + 2.0 / 7) * square;
  double tail = z * ((odd + 2.0 / 5) * z + (even + 2.0 / 3)), half_square = 0.5 * f * f;
  return k * LN2_HIGH + (f - (half_square - (s * (half_square + tail) + k * LN2_LOW)));
}

// `scalar_log32`
FUNCTION float portable_log(float x) { return (float)portable_log64((double)x); }

// `scalar_log1p`
FUNCTION double portable_log1p(double x) {
  double rounded = 1.0 + x, lost = (x - (rounded - 1.0)) / rounded;
  int is_finite = (BITS_OF_DOUBLE(lost) & BITS_OF_INFINITY) != BITS_OF_INFINITY;
  return portable_log64(rounded) + (is_finite ? lost : 0.0);
}
