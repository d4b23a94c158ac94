// Metrics, step for step as `metrics/` takes them. One kernel writes a metric's terms and notes
// their count and size in a tally. Then `sum_terms` adds them as `exact_sum` does.
// `margin` is (n_rows, n_outputs). `weights` is (n_rows,), or null.

#define LEAST_RATE 1e-16f
#define LEAST_MEAN 1e-6f

// `top` is the upper word of the largest magnitude. It holds the exponent, which sets the scale.
typedef struct {
  i64 n_terms, sum;
  double positive, negative;  // The weights of a curve's two classes.
  u32 top, padding;
} Tally;

typedef struct { u32 top, count; } Extent;

KERNEL(THREADS) clear_tallies(GLOBAL Tally* tallies, i64 n_tallies) {
  Tally blank = {0, 0, 0.0, 0.0, 0, 0};
  FOR_TILE(i, GROUP, n_tallies) tallies[i] = blank;
}

FUNCTION Extent with_term(Extent extent, double term) {
  u32 upper = (u32)(BITS_OF_DOUBLE(term) >> 32) & 0x7FFFFFFF;
  extent.top = MOST(extent.top, upper);
  extent.count++;
  return extent;
}

// Every thread of the group calls this once, and one of them reports to `tally`.
FUNCTION void note_extent(LOCAL Extent* group, Extent own, GLOBAL Tally* tally) {
  if (THREAD == 0) group->top = group->count = 0;
  BARRIER;
  ATOMIC_MAX32(&group->top, own.top);
  ATOMIC_ADD32(&group->count, own.count);
  BARRIER;
  if (THREAD == 0) {
    ATOMIC_MAX32(&tally->top, group->top);
    ATOMIC_ADD64(&tally->n_terms, (i64)group->count);
  }
}

// The sum stays 0 if a term is not finite. The host finds the same scale from the tally.
KERNEL(THREADS) sum_terms(GLOBAL Tally* tallies, i64 tally, GLOBAL const double* terms, i64 length) {
  SHARED u32 low, high;
  if (THREAD == 0) low = high = 0;
  BARRIER;
  int field = (int)(tallies[tally].top >> 20), power = 62 - (field - 1022);
  for (i64 rest = tallies[tally].n_terms; rest; rest >>= 1) power--;
  double scale = DOUBLE_OF_BITS((i64)(LEAST(power, 1000) + 1023) << 52);
  i64 sum = 0;
  FOR_TILE(i, GROUP, field == 0x7FF ? 0 : length) sum += (i64)(terms[i] * scale);
  add_in_words(&low, &high, sum);
  BARRIER;
  if (THREAD == 0) ATOMIC_ADD64(&tallies[tally].sum, from_words(low, high));
}

FUNCTION float prediction_of(i64 link, float margin) {
  if (link == LOGIT_LINK) return portable_sigmoid(margin);
  return link == LOG_LINK ? portable_exp(margin) : margin;
}

FUNCTION float floored_log(float value) {
  return portable_log(value < LEAST_RATE ? LEAST_RATE : value);
}

FUNCTION float power_term(float margin, float exponent) {
  return exponent != 0 ? portable_exp(exponent * margin) / exponent : margin;
}

FUNCTION double weighted_term(double term, GLOBAL const float* weights, i64 row) {
  if (!weights) return term;
  return weights[row] != 0 ? term * (double)weights[row] : 0.0;
}

FUNCTION double cell_term(i64 formula, float prediction, float label, float constant_term) {
  float error = label - prediction;
  if (formula == RMSLE_TERM)
    error = (float)portable_log1p((double)label) - (float)portable_log1p((double)prediction);
  if (formula == RMSE_TERM || formula == RMSLE_TERM) return (double)error * (double)error;
  if (formula == MAPE_TERM) error /= label;
  if (formula == MAE_TERM || formula == MAPE_TERM) return error < 0 ? -error : error;
  if (formula == MPHE_TERM) {
    float scaled = error / constant_term;
    return constant_term * constant_term * (ROOT32(1.0f + scaled * scaled) - 1.0f);
  }
  if (formula == LOGLOSS_TERM)
    return -label * floored_log(prediction) - (1.0f - label) * floored_log(1.0f - prediction);
  if (formula == ERROR_TERM) return prediction > constant_term ? 1.0f - label : label;
  if (formula == POISSON_TERM) {
    float rate = prediction < LEAST_RATE ? LEAST_RATE : prediction;
    return constant_term + rate - portable_log(rate) * label;
  }
  if (formula == GAMMA_TERM) {
    float mean = prediction < LEAST_MEAN ? LEAST_MEAN : prediction;
    return label / mean + portable_log(mean);
  }
  if (formula == DEVIANCE_TERM) {
    float mean = prediction + LEAST_MEAN, shifted = label + LEAST_MEAN;
    return 2.0f * (portable_log(mean / shifted) + shifted / mean - 1.0f);
  }
  float margin = portable_log(prediction);  // TWEEDIE_TERM
  return power_term(margin, 2.0f - constant_term) - label * power_term(margin, 1.0f - constant_term);
}

// `labels` has the margin's shape, and so has `by_cell`, which multiplies `parameter` unless null.
KERNEL(THREADS) cell_terms(
    GLOBAL Tally* tallies, i64 tally, GLOBAL double* terms, GLOBAL const float* margin, i64 link,
    i64 n_rows, i64 n_outputs, GLOBAL const float* labels, GLOBAL const float* weights,
    i64 formula, double parameter, GLOBAL const float* by_cell) {
  SHARED Extent group;
  Extent own = {0, 0};
  FOR_TILE(cell, GROUP, n_rows * n_outputs) {
    float constant_term = by_cell ? (float)parameter * by_cell[cell] : (float)parameter;
    double term = cell_term(formula, prediction_of(link, margin[cell]), labels[cell], constant_term);
    terms[cell] = term = weighted_term(term, weights, n_outputs == 1 ? cell : cell / n_outputs);
    own = with_term(own, term);
  }
  note_extent(&group, own, tallies + tally);
}

FUNCTION float class_term(
    i64 formula, i64 link, GLOBAL const float* margin, i64 n_classes, i64 label) {
  float shift = margin[0];
  double total = 0;
  if (link == SOFTMAX_LINK) {
    for (i64 k = 1; k < n_classes; k++) shift = MOST(shift, margin[k]);
    for (i64 k = 0; k < n_classes; k++) total += portable_exp(margin[k] - shift);
  }
#define PROBABILITY(k) \
  (link == SOFTMAX_LINK ? portable_exp(margin[k] - shift) / (float)total : prediction_of(link, margin[k]))
  if (formula == MLOGLOSS_TERM) return -floored_log(PROBABILITY(label));
  i64 best = 0;  // MERROR_TERM. The first NaN is the highest.
  float highest = PROBABILITY(0);
  for (i64 k = 1; k < n_classes && highest == highest; k++) {
    float probability = PROBABILITY(k);
    if (!(probability <= highest)) best = k, highest = probability;
  }
  return best != label ? 1.0f : 0.0f;
}

// `labels` is (n_rows,). The host has checked that each is the number of a class.
KERNEL(THREADS) class_terms(
    GLOBAL Tally* tallies, i64 tally, GLOBAL double* terms, GLOBAL const float* margin, i64 link,
    i64 n_rows, i64 n_outputs, GLOBAL const float* labels, GLOBAL const float* weights,
    i64 formula) {
  SHARED Extent group;
  Extent own = {0, 0};
  FOR_TILE(row, GROUP, n_rows) {
    double term = class_term(formula, link, margin + row * n_outputs, n_outputs, (i64)labels[row]);
    terms[row] = term = weighted_term(term, weights, row);
    own = with_term(own, term);
  }
  note_extent(&group, own, tallies + tally);
}
