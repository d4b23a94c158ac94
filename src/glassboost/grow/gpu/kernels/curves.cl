// The area under a ROC or a precision-recall curve, as `metrics/curves.py` traces it. The rows are
// sorted from the highest prediction down, and each run of equal predictions is one step.

#define KEY_OF_NAN 0u

// The weights of positive and of negative rows, in fixed point.
typedef struct __attribute__((aligned(16))) { i64 positive, negative; } Masses;

KERNEL(THREADS) curve_keys(GLOBAL const float* margin, i64 link, i64 n_rows, GLOBAL u32* keys) {
  FOR_TILE(row, GROUP, n_rows) {
    float prediction = prediction_of(link, margin[row]);
    keys[row] = ~sort_key(prediction == 0 ? 0.0f : prediction);  // The two zeros are tied.
  }
}

// `running` (n_rows,) gets the masses from each tile's start up to and with each place in `order`,
// and `by_tile` (2, tiles) those of the whole tiles. `scale` makes the weights fixed point.
KERNEL(THREADS) curve_masses(
    GLOBAL const u32* order, i64 n_rows, GLOBAL const float* labels, GLOBAL const float* weights,
    double scale, GLOBAL Masses* running, GLOBAL i64* by_tile) {
  SHARED Scan positives, negatives;
  i64 first = GROUP * TILE + THREAD * KEYS_A_THREAD;
  Masses own[KEYS_A_THREAD], sum = {0, 0};
  for (int i = 0; i < KEYS_A_THREAD; i++) {
    if (first + i < n_rows) {
      u32 row = order[first + i];
      i64 weight = (i64)(weights ? (double)weights[row] * scale : scale);
      i64 positive = (i64)((double)weight * (double)labels[row]);
      sum.positive += positive;
      sum.negative += weight - positive;
    }
    own[i] = sum;
  }
  i64 positive_before = sum_before(&positives, sum.positive);
  i64 negative_before = sum_before(&negatives, sum.negative);
  for (int i = 0; i < KEYS_A_THREAD; i++) {
    Masses masses = {positive_before + own[i].positive, negative_before + own[i].negative};
    if (first + i < n_rows) running[first + i] = masses;
  }
  if (THREAD == 0) {
    by_tile[GROUP] = positives.total;
    by_tile[tiles_in(n_rows) + GROUP] = negatives.total;
  }
}

// The masses of the first `count` places. By now `by_tile` has those before each tile.
FUNCTION Masses masses_of_first(
    i64 count, GLOBAL const Masses* running, GLOBAL const i64* by_tile, i64 n_tiles) {
  Masses masses = {0, 0};
  if (count == 0) return masses;
  masses = running[count - 1];
  masses.positive += by_tile[(count - 1) / TILE];
  masses.negative += by_tile[n_tiles + (count - 1) / TILE];
  return masses;
}

FUNCTION double precision_area(
    double true_before, double true_added, double false_before, double false_added) {
  if (true_added <= 0) return 0.0;
  double passed = true_before + false_before, added = true_added + false_added;
  double precision = true_added / added;
  if (passed <= 0) return precision * true_added;
  double surplus = true_before - precision * passed;
  return precision * (true_added + surplus * portable_log1p(added / passed));
}

// The last place of each step gets the step's area as its term. Other places get 0, and do not count.
KERNEL(THREADS) curve_terms(
    GLOBAL Tally* tallies, i64 tally, GLOBAL double* terms, GLOBAL const u32* keys, i64 n_rows,
    GLOBAL const Masses* running, GLOBAL const i64* by_tile, i64 is_of_precision) {
  SHARED Extent group;
  Extent own = {0, 0};
  FOR_TILE(place, GROUP, n_rows) {
    u32 key = keys[place];
    double term = 0.0;
    if (place + 1 == n_rows || keys[place + 1] != key) {
      i64 start = place && keys[place - 1] == key ? first_from(keys, 0, place, key) : place;
      Masses before = masses_of_first(start, running, by_tile, tiles_in(n_rows));
      Masses after = masses_of_first(place + 1, running, by_tile, tiles_in(n_rows));
      double true_before = (double)before.positive, false_before = (double)before.negative;
      double true_added = (double)(after.positive - before.positive);
      double false_added = (double)(after.negative - before.negative);
      if (key == KEY_OF_NAN) term = DOUBLE_OF_BITS((i64)BITS_OF_NAN);
      else if (is_of_precision) term = precision_area(true_before, true_added, false_before, false_added);
      else term = false_added * (true_before + true_added * 0.5);
      own = with_term(own, term);
      if (place + 1 == n_rows) {
        tallies[tally].positive = true_before + true_added;
        tallies[tally].negative = false_before + false_added;
      }
    }
    terms[place] = term;
  }
  note_extent(&group, own, tallies + tally);
}
