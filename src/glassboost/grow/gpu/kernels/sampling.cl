// Which rows each tree is fitted on: the passes over the rows that `grow/sampling.py` asks for.
// `pairs` is (planes, n_rows), and `fitted` (trees, n_rows).

// The draw of `foundation/hashing.py`.
FUNCTION double uniform_draw(i64 key, i64 row) {
  u64 bits = (u64)key + ((u64)row + 1) * 0x9E3779B97F4A7C15;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
  return ((double)((bits ^ (bits >> 31)) >> 12) + 0.5) * (1 / 4503599627370496.0);
}

KERNEL(THREADS) clear_words(GLOBAL i64* words, i64 count) {
  FOR_TILE(i, GROUP, count) words[i] = 0;
}

// `tallies` is (3, planes, 2): the bits of the largest magnitudes, among which NaN is first; the
// counts of values that are not 0; and the sums of exponent fields. Devices are little-endian.
KERNEL(THREADS) tally_magnitudes(
    GLOBAL const Pair* pairs, i64 n_rows, i64 n_planes, GLOBAL i64* tallies) {
  SHARED u32 in_tile[6];
  i64 plane = GROUP / tiles_in(n_rows), tile = GROUP % tiles_in(n_rows);
  if (THREAD < 6) in_tile[THREAD] = 0;
  BARRIER;
  u32 own[6] = {0, 0, 0, 0, 0, 0};
  FOR_TILE(row, tile, n_rows) {
    Pair pair = pairs[plane * n_rows + row];
    for (int i = 0; i < 2; i++) {
      u32 bits = (u32)(BITS_OF_FLOAT(i ? pair.hess : pair.grad) & 0x7FFFFFFF);
      own[i] = MOST(own[i], bits), own[2 + i] += bits != 0, own[4 + i] += bits >> 23;
    }
  }
  for (int i = 0; i < 2; i++) ATOMIC_MAX32(&in_tile[i], own[i]);
  for (int i = 2; i < 6; i++) ATOMIC_ADD32(&in_tile[i], own[i]);
  BARRIER;
  GLOBAL i64* tally = tallies + (THREAD / 2 * n_planes + plane) * 2 + THREAD % 2;
  if (THREAD < 2) ATOMIC_MAX32((GLOBAL u32*)tally, in_tile[THREAD]);
  else if (THREAD < 6) ATOMIC_ADD64(tally, (i64)in_tile[THREAD]);
}

// Mark a tree's rows that have no negative hessian in `n_checked` planes from `plane` on.
KERNEL(THREADS) mark_eligible(
    GLOBAL const Pair* pairs, i64 n_rows, i64 plane, i64 n_checked, GLOBAL u8* fitted, i64 tree) {
  FOR_TILE(row, GROUP, n_rows) {
    bool is_eligible = true;
    for (i64 i = 0; i < n_checked; i++) is_eligible &= pairs[(plane + i) * n_rows + row].hess >= 0;
    fitted[tree * n_rows + row] = is_eligible;
  }
}

KERNEL(THREADS) flip_coins(
    i64 key, i64 first_row, double chance, GLOBAL u8* fitted, i64 n_rows, i64 tree) {
  FOR_TILE(row, GROUP, n_rows)
    fitted[tree * n_rows + row] &= uniform_draw(key, first_row + row) < chance;
}

KERNEL(THREADS) weigh_importance(
    GLOBAL const Pair* pairs, i64 n_rows, i64 plane, i64 n_outputs, GLOBAL const u8* fitted,
    i64 tree, GLOBAL double* importance) {
  FOR_TILE(row, GROUP, n_rows) {
    double squares = 0;
    for (i64 i = 0; i < n_outputs; i++) {
      Pair pair = pairs[(plane + i) * n_rows + row];
      double grad = pair.grad, hess = pair.hess;
      squares += grad * grad + HESSIAN_SHARE * hess * hess;
    }
    importance[row] = fitted[tree * n_rows + row] ? sqrt(squares) : 0.0;
  }
}

// Write three numbers for each tile's rows below `threshold`: their count, the bits of the largest,
// and their sum in fixed point.
KERNEL(THREADS) tally_importance(
    GLOBAL const double* importance, i64 n_rows, double threshold, double scale,
    GLOBAL i64* tallies) {
  SHARED i64 by_thread[3][THREADS];
  i64 count = 0, largest = 0, sum = 0;
  FOR_TILE(row, GROUP, n_rows) {
    double value = importance[row];
    if (value >= threshold) continue;
    count += 1, largest = MOST(largest, BITS_OF_DOUBLE(value)), sum += (i64)(value * scale);
  }
  by_thread[0][THREAD] = count, by_thread[1][THREAD] = largest, by_thread[2][THREAD] = sum;
  BARRIER;
  if (THREAD < 3) {
    i64 result = 0;
    for (int i = 0; i < THREADS; i++)
      result = THREAD == 1 ? MOST(result, by_thread[1][i]) : result + by_thread[THREAD][i];
    tallies[3 * GROUP + THREAD] = result;
  }
}

// Draw by importance, and write the tree's planes of `weighted`: the pairs over their chances.
KERNEL(THREADS) flip_by_importance(
    GLOBAL const Pair* pairs, i64 n_rows, i64 plane, i64 n_outputs, GLOBAL u8* fitted, i64 tree,
    GLOBAL const double* importance, double threshold, i64 key, i64 first_row,
    GLOBAL Pair* weighted) {
  FOR_TILE(row, GROUP, n_rows) {
    double chance = LEAST(importance[row] / threshold, 1.0);
    bool is_fitted = fitted[tree * n_rows + row] && uniform_draw(key, first_row + row) < chance;
    fitted[tree * n_rows + row] = is_fitted;
    for (i64 i = 0; i < n_outputs; i++) {
      Pair pair = pairs[(plane + i) * n_rows + row];
      if (is_fitted)
        pair.grad = (float)(pair.grad / chance), pair.hess = (float)(pair.hess / chance);
      weighted[(tree * n_outputs + i) * n_rows + row] = pair;
    }
  }
}
