// Gradients and hessians, step for step as `objectives/` takes them.
// `margin` is (n_rows, n_outputs), and `pairs` (n_outputs, n_rows).

#define MIN_HESSIAN 1e-16f

// `parameter` is Poisson's max_delta_step, Tweedie's power or Huber's slope.
FUNCTION Pair unweighted_pair(i64 loss, float margin, float label, float parameter) {
  Pair pair = {margin - label, 1.0f};  // SQUARED_ERROR
  if (loss == LOGISTIC) {
    float p = portable_sigmoid(margin);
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
