// Gradients and hessians, step for step as `objectives/` and `foundation/portable_math.py` take them.
// `margin` is (n_rows, n_outputs), and `pairs` (n_outputs, n_rows).

#define LN2 0.6931471805599453
// Adding this rounds a double to an integer, and leaves that integer in the low bits.
#define ROUNDER 6755399441055744.0
#define MIN_HESSIAN 1e-16f

FUNCTION float portable_exp(float x) {
  double wide = x > 110.0f ? 110.0 : x < -110.0f ? -110.0 : (double)x;
  double rounded = wide * (1 / LN2) + ROUNDER;
  double r = wide - (rounded - ROUNDER) * LN2, square = r * r;
  double odd = ((1.0 / 362880 * square + 1.0 / 5040) * square + 1.0 / 120) * square + 1.0 / 6;
  double even = ((1.0 / 40320 * square + 1.0 / 720) * square + 1.0 / 24) * square + 1.0 / 2;
  double mantissa = (1.0 + r) + square * (odd * r + even);
  return (float)(mantissa * DOUBLE_OF_BITS((i64)(((u64)BITS_OF_DOUBLE(rounded) + 1023) << 52)));
}

// `parameter` is Poisson's max_delta_step, Tweedie's power or Huber's slope.
FUNCTION Pair unweighted_pair(i64 loss, float margin, float label, float parameter) {
  Pair pair = {margin - label, 1.0f};  // SQUARED_ERROR
  if (loss == LOGISTIC) {
    float p = 1.0f / (portable_exp(-margin > 88.7f ? 88.7f : -margin) + 1.0f);
    pair.grad = p - label;
    pair.hess = MOST(p * (1.0f - p), MIN_HESSIAN);
  } else if (loss == PSEUDO_HUBER) {
    float error = margin - label, square = error * error, slope_squared = parameter * parameter;
    float root = ROOT32(1.0f + square / slope_squared);
    pair.grad = error / root;
    pair.hess = slope_squared / ((slope_squared + square) * root);
  } else if (loss == POISSON) {
    pair.grad = portable_exp(margin) - label;
    pair.hess = portable_exp(margin + parameter);
  } else if (loss == GAMMA_DEVIANCE) {
    pair.hess = label / portable_exp(margin);
    pair.grad = 1.0f - pair.hess;
  } else if (loss == TWEEDIE) {
    float low = 1.0f - parameter, high = 2.0f - parameter;
    float falling = portable_exp(low * margin), rising = portable_exp(high * margin);
    pair.grad = rising - label * falling;
    pair.hess = high * rising - label * low * falling;
  }
  return pair;
}

// `labels` and `weights` are (n_outputs, n_rows). `weights` may be null.
KERNEL(THREADS) pointwise_pairs(
    GLOBAL const float* margin, i64 n_rows, i64 n_outputs, GLOBAL const float* labels,
    GLOBAL const float* weights, GLOBAL Pair* pairs, i64 loss, double parameter) {
  i64 output = GROUP % n_outputs;
  FOR_TILE(row, GROUP / n_outputs, n_rows) {
    i64 cell = output * n_rows + row;
    float own = margin[row * n_outputs + output];
    Pair pair = unweighted_pair(loss, own, labels[cell], (float)parameter);
    if (weights) pair.grad *= weights[cell], pair.hess *= weights[cell];
    pairs[cell] = pair;
  }
}

// `labels` and `weights` are (n_rows,). `weights` may be null.
KERNEL(THREADS) softmax_pairs(
    GLOBAL const float* margin, i64 n_rows, i64 n_outputs, GLOBAL const float* labels,
    GLOBAL const float* weights, GLOBAL Pair* pairs) {
  FOR_TILE(row, GROUP, n_rows) {
    GLOBAL const float* own = margin + row * n_outputs;
    float shift = own[0], weight = weights ? weights[row] : 1.0f;
    for (i64 k = 1; k < n_outputs; k++) shift = MOST(shift, own[k]);
    if (shift > -50.0f) shift = MOST(shift, 1.17549435e-38f);
    double total = 0;
    for (i64 k = 0; k < n_outputs; k++) total += portable_exp(own[k] - shift);
    for (i64 k = 0; k < n_outputs; k++) {
      float p = portable_exp(own[k] - shift) / (float)total, hess = (p + p) * (1.0f - p) * weight;
      Pair pair = {(labels[row] == (float)k ? p - 1.0f : p) * weight, MOST(hess, MIN_HESSIAN)};
      pairs[k * n_rows + row] = pair;
    }
  }
}
