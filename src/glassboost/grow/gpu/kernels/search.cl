// The search for each feature's best split, by a group of LANES threads for each node and feature.
//
// Candidates are numbered in the order in which `grow/cpu/search.py` lists them, scan 0 and then
// scan 1, and the lowest number wins a tie. Each one's sums come from running sums, so all can be
// scored at once.

enum { NUMERIC, ONE_HOT, SORTED };

// One feature of one node. `bins`, `running` and `total` step by `n_slots` from output to output.
typedef struct {
  Node node;
  int feature, kind, n_bins, n_outputs;
  i64 n_slots;
  GLOBAL const Sum* bins;
  GLOBAL const Sum* total;
  GLOBAL const double* scales;
  GLOBAL Sum* running;  // The sums over the first 0, 1, ..., n_bins bins, in `order` if SORTED.
  GLOBAL int* order;
  GLOBAL const float* bounds;  // (outputs, 2), of a vector node under constraints; else null.
  GLOBAL const double* factors;  // (outputs,), by which the search sees those multiplied.
} Cell;

// `orders` is (places, categorical bins), and `running` has a histogram's room for each node.
#define TABLE                                                                                 \
  GLOBAL const Node* nodes, i64 first_node, GLOBAL const Rules* rules_at,                     \
  GLOBAL const Sum* buffers, GLOBAL const double* scales, GLOBAL const i64* slot_offsets,     \
  GLOBAL const i64* order_offsets, i64 n_features, i64 n_outputs, GLOBAL Sum* running,        \
  GLOBAL int* orders
#define CELL_OF(index, feature)                                                               \
  cell_of(index, feature, nodes, first_node, rules_at, buffers, scales, slot_offsets,         \
          order_offsets, n_features, n_outputs, running, orders)

// A node that is not there has no bins, and so no candidate.
FUNCTION Cell cell_of(i64 index, i64 feature, TABLE) {
  Cell cell;
  i64 first = slot_offsets[feature];
  cell.node = nodes[first_node + index];
  cell.feature = (int)feature;
  cell.bounds = 0, cell.factors = 0;
  cell.n_bins = cell.node.buffer < 0 ? 0 : (int)(slot_offsets[feature + 1] - first - 1);
  cell.n_outputs = (int)n_outputs;
  cell.n_slots = slot_offsets[n_features] + 1;
  cell.kind = order_offsets[feature] == order_offsets[feature + 1] ? NUMERIC
              : cell.n_bins < rules_at->max_cat_to_onehot          ? ONE_HOT
                                                                   : SORTED;
  GLOBAL const Sum* histogram = buffers + MOST(cell.node.buffer, 0) * n_outputs * cell.n_slots;
  cell.bins = histogram + first;
  cell.total = histogram + cell.n_slots - 1;
  cell.scales = scales + 2 * cell.node.tree * n_outputs;
  cell.running = running + index * n_outputs * cell.n_slots + first;
  cell.order = orders + (first_node + index) * order_offsets[n_features] + order_offsets[feature];
  return cell;
}

FUNCTION Sum plus(Sum a, Sum b) {
  Sum sum = {a.grad + b.grad, a.hess + b.hess};
  return sum;
}

FUNCTION Sum minus(Sum a, Sum b) {
  Sum sum = {a.grad - b.grad, a.hess - b.hess};
  return sum;
}

FUNCTION bool is_empty(Sum sum) { return (sum.grad | sum.hess) == 0; }

FUNCTION Real unit_of(Cell cell, int output) {
  Real unit = {1 / cell.scales[2 * output], 1 / cell.scales[2 * output + 1]};
  return unit;
}

// What a code is sorted by. See `grow/cpu/categories.py`.
FUNCTION float sort_weight(Cell cell, int code, Rules rules) {
  Real first = real_of(cell.bins[code], unit_of(cell, 0));
  if (cell.n_outputs == 1) return free_weight(first, rules.min_child_weight, rules);
  double product = 0;
  bool has_direction = false;
  for (int output = 0; output < cell.n_outputs; output++) {
    Real unit = unit_of(cell, output);
    double way = free_weight(real_of(cell.total[output * cell.n_slots], unit), 0.0, rules);
    product += way * free_weight(real_of(cell.bins[output * cell.n_slots + code], unit), 0.0, rules);
    has_direction |= way != 0;
  }
  return has_direction ? (float)product : free_weight(first, 0.0, rules);
}

// Sort each of `features` stably by weight, with a bitonic network in which every exchange goes
// the same way, so that it needs no padding. The keys borrow the place of the running sums.
KERNEL(THREADS) sort_codes(TABLE, GLOBAL const i64* features, i64 n_sorted) {
  Cell cell = CELL_OF(GROUP / n_sorted, features[GROUP % n_sorted]);
  Rules rules = *rules_at;
  GLOBAL i64* keys = (GLOBAL i64*)cell.running;
  for (int code = THREAD; code < cell.n_bins; code += THREADS) {
    int bits = BITS_OF_FLOAT(sort_weight(cell, code, rules));
    i64 size = bits & 0x7FFFFFFF;
    keys[code] = (bits < 0 ? -size : size) * 0x100000000 + code;
  }
  i64 run = 1, gap = 1;
  do {
    BARRIER;
    for (i64 low = THREAD; low < cell.n_bins; low += THREADS) {
      i64 high = low ^ (gap == run ? 2 * run - 1 : gap);
      if (low < high && high < cell.n_bins && keys[high] < keys[low]) {
        i64 key = keys[low];
        keys[low] = keys[high], keys[high] = key;
      }
    }
    run = gap == 1 ? 2 * run : run;
    gap = gap == 1 ? run : gap / 2;
  } while (run < cell.n_bins);
  BARRIER;
  for (int i = THREAD; i < cell.n_bins; i += THREADS) cell.order[i] = (int)(keys[i] & 0xFFFFFFFF);
}

FUNCTION void fill_running_sums(Cell cell, int output, LOCAL Sum* lane_sums) {
  GLOBAL const Sum* bins = cell.bins + output * cell.n_slots;
  GLOBAL Sum* out = cell.running + output * cell.n_slots;
  int share = (cell.n_bins + LANES - 1) / LANES;
  int first = THREAD * share, last = LEAST(first + share, cell.n_bins);
  Sum own = {0, 0};
  for (int i = first; i < last; i++) own = plus(own, bins[cell.kind == SORTED ? cell.order[i] : i]);
  lane_sums[THREAD] = own;
  BARRIER;
  Sum sum = {0, 0};
  if (THREAD == 0) out[0] = sum;
  for (int lane = 0; lane < THREAD && first < last; lane++) sum = plus(sum, lane_sums[lane]);
  for (int i = first; i < last; i++)
    out[i + 1] = sum = plus(sum, bins[cell.kind == SORTED ? cell.order[i] : i]);
  BARRIER;
}

FUNCTION Sum missing_sum(Cell cell, int output) {
  i64 first = output * cell.n_slots;
  return minus(cell.total[first], cell.running[first + cell.n_bins]);
}

// Scan 1 starts at candidate `n_bins`. A one-hot feature has one scan, twice as long.
FUNCTION Sum left_sum(Cell cell, i64 candidate, int output) {
  GLOBAL const Sum* running = cell.running + output * cell.n_slots;
  Sum total = cell.total[output * cell.n_slots];
  if (cell.kind == ONE_HOT) {
    Sum left = minus(total, cell.bins[output * cell.n_slots + (candidate >> 1)]);
    return candidate & 1 ? minus(left, missing_sum(cell, output)) : left;
  }
  if (candidate < cell.n_bins)
    return cell.kind == NUMERIC ? running[candidate + 1] : minus(total, running[candidate + 1]);
  Sum before = running[2 * (i64)cell.n_bins - 1 - candidate];
  if (cell.kind == NUMERIC) return plus(before, missing_sum(cell, output));
  return minus(running[cell.n_bins], before);
}

FUNCTION bool is_listed(Cell cell, i64 candidate, bool has_missing, Rules rules) {
  bool is_second = candidate >= cell.n_bins;
  i64 i = is_second ? candidate - cell.n_bins : candidate;
  if (cell.kind == ONE_HOT) return true;
  if (cell.kind == SORTED) return i < LEAST((i64)cell.n_bins, rules.max_cat_threshold) - 1;
  if (is_second && !has_missing) return false;
  return cell.n_outputs > 1 || !is_empty(cell.bins[is_second ? cell.n_bins - 1 - i : i]);
}

FUNCTION int candidate_key(Cell cell, i64 candidate, int lifted, Limits limits, Rules rules) {
  double left_score = 0, right_score = 0, before = 0;
  bool parts_rows = false;
  for (int output = 0; output < cell.n_outputs; output++) {
    Sum total = cell.total[output * cell.n_slots];
    Sum left = left_sum(cell, candidate, output), right = minus(total, left);
    Real unit = unit_of(cell, output);
    parts_rows |= !is_empty(left) && !is_empty(right);
    if (cell.n_outputs == 1) {
      if (!parts_rows) return NO_KEY;
      return scalar_key(
          real_of(left, unit), real_of(right, unit), real_of(total, unit), limits, rules);
    }
    if (cell.bounds) {
      if (lifted != CONSTRAINT) {
        limits.lower = (float)(cell.bounds[2 * output] * cell.factors[output]);
        limits.upper = (float)(cell.bounds[2 * output + 1] * cell.factors[output]);
      }
      Real whole = real_of(total, unit);
      before += bounded_score(bounded_weight(whole, limits, rules), whole, rules);
      left_score += ordered_scores(real_of(left, unit), real_of(right, unit), limits, rules);
      continue;
    }
    before += output_score(real_of(total, unit), limits.min_hess, rules);
    left_score += output_score(real_of(left, unit), limits.min_hess, rules);
    right_score += output_score(real_of(right, unit), limits.min_hess, rules);
  }
  return parts_rows ? key_of((float)(left_score + right_score - before)) : NO_KEY;
}

// An explanation searches three times: under all limits, and with each of two lifted.
FUNCTION int lifted_in(int attempt) {
  return attempt == 0 ? ADMITTED : attempt == 1 ? CONSTRAINT : MIN_CHILD_WEIGHT;
}

FUNCTION Limits limits_without(int lifted, Node node, i64 direction, Rules rules) {
  Limits bounded = {lifted == MIN_CHILD_WEIGHT ? 0.0 : rules.min_child_weight,
                    node.lower, node.upper, (float)direction};
  Limits unbounded = {rules.min_child_weight, -UNBOUNDED, UNBOUNDED, 0.0f};
  return lifted == CONSTRAINT ? unbounded : bounded;
}

// A bid holds a key above the complement of a candidate's number, so the greatest bid wins.
#define NO_BID ((i64)NO_KEY * 0x100000000 + 0xFFFFFFFF)

FUNCTION i64 best_bid_of_lane(Cell cell, int lifted, Limits limits, Rules rules) {
  bool has_missing = false;
  for (int output = 0; output < cell.n_outputs; output++)
    has_missing |= !is_empty(missing_sum(cell, output));
  i64 best = NO_BID;
  for (i64 candidate = THREAD; candidate < 2 * (i64)cell.n_bins; candidate += LANES) {
    if (!is_listed(cell, candidate, has_missing, rules)) continue;
    i64 key = candidate_key(cell, candidate, lifted, limits, rules);
    i64 bid = key * 0x100000000 + (u32)~candidate;
    best = MOST(best, bid);
  }
  return best;
}

FUNCTION Split describe(Cell cell, i64 bid) {
  Split split = {-1, 0, 0.0f, 0, NO_CANDIDATE, {0, 0}};
  if (bid == NO_BID) return split;
  i64 candidate = (u32)~bid;
  bool is_second = candidate >= cell.n_bins;
  int edge = (int)(is_second ? 2 * (i64)cell.n_bins - 1 - candidate : candidate + 1);
  split.feature = cell.feature;
  split.gain = FLOAT_OF_BITS(flip((int)(bid >> 32)));
  split.bin = cell.kind == NUMERIC ? edge - 1 : cell.kind == SORTED ? edge : 1;
  split.default_left =
      cell.kind == ONE_HOT ? !(candidate & 1) : is_second == (cell.kind == NUMERIC);
  return split;
}

// Return the split of the first attempt that gains, or else the best of all. Write its LEFT and then
// its MISSING sum of each output.
FUNCTION Split report(
    Cell cell, LOCAL const i64* bids, int n_attempts, int veto, Rules rules, GLOBAL Sum* sums) {
  i64 best = NO_BID;
  int lifted = ADMITTED;
  float min_gain = (float)rules.min_gain;
  for (int attempt = 0; attempt < n_attempts && describe(cell, best).gain <= min_gain; attempt++) {
    i64 bid = NO_BID;
    for (int lane = 0; lane < LANES; lane++) bid = MOST(bid, bids[attempt * LANES + lane]);
    best = bid >> 32 > best >> 32 ? bid : best;
    lifted = lifted_in(attempt);
  }
  Split split = describe(cell, best);
  bool has_left = false, has_right = false;
  for (int output = 0; output < cell.n_outputs; output++) {
    Sum left = {0, 0};
    if (best != NO_BID) left = left_sum(cell, (u32)~best, output);
    has_left |= left.hess != 0;
    has_right |= left.hess != cell.total[output * cell.n_slots].hess;
    sums[output] = left;
    sums[cell.n_outputs + output] = missing_sum(cell, output);
  }
  if (best != NO_BID && cell.kind == ONE_HOT) cell.order[0] = (int)((u32)~best >> 1);
  int verdict = best == NO_BID             ? NO_CANDIDATE
                : split.gain <= min_gain   ? NO_GAIN
                : lifted != ADMITTED       ? lifted
                : !(has_left && has_right) ? NO_GAIN
                : split.gain < rules.gamma ? GAMMA
                                           : ADMITTED;
  // A constraint is to blame only for a split that would have gained.
  split.verdict = (u8)(!veto || (veto == CONSTRAINT && verdict >= NO_GAIN) ? verdict : veto);
  return split;
}

// `monotone` is (features,), `bounds` (places, outputs, 2) and `vetoes` (places, features), or null.
// `splits` is (places, features), and `sums` (places, features, 2, outputs).
KERNEL(LANES) search(
    TABLE, GLOBAL const i64* monotone, GLOBAL const float* bounds, GLOBAL const double* factors,
    GLOBAL const u8* vetoes, i64 explain, GLOBAL Split* splits, GLOBAL Sum* sums) {
  SHARED Sum lane_sums[LANES];
  SHARED i64 bids[3 * LANES];
  Cell cell = CELL_OF(GROUP / n_features, GROUP % n_features);
  i64 place = first_node + GROUP / n_features, at = first_node * n_features + GROUP;
  if (bounds)
    cell.bounds = bounds + 2 * n_outputs * place, cell.factors = factors + cell.node.tree * n_outputs;
  int output = 0;
  do fill_running_sums(cell, output, lane_sums);
  while (++output < n_outputs);
  Rules rules = *rules_at;
  int veto = vetoes ? vetoes[at] : ADMITTED, n_attempts = explain ? 3 : veto ? 0 : 1;
  for (int attempt = 0; attempt < n_attempts; attempt++) {
    int lifted = lifted_in(attempt);
    Limits limits = limits_without(lifted, cell.node, monotone ? monotone[cell.feature] : 0, rules);
    bool is_moot = lifted == CONSTRAINT && !rules.is_monotone;
    i64 bid = is_moot ? NO_BID : best_bid_of_lane(cell, lifted, limits, rules);
    bids[attempt * LANES + THREAD] = bid;
  }
  BARRIER;
  if (THREAD == 0)
    splits[at] =
        report(cell, bids, n_attempts, explain ? veto : ADMITTED, rules, sums + at * 2 * n_outputs);
}

// Keep each node's total, and its best candidate with its sums and its order: the lowest verdict,
// the greatest gain, and then the lowest feature. `best_orders` is (places, order_length).
KERNEL(LANES) choose(
    TABLE, GLOBAL const Split* splits, GLOBAL const Sum* sums, GLOBAL Sum* totals,
    GLOBAL Split* best_splits, GLOBAL Sum* best_sums, GLOBAL int* best_orders, i64 order_length) {
  SHARED i64 merits[LANES];
  SHARED i64 features[LANES];
  i64 place = first_node + GROUP, best_merit = NO_BID, best = 0;
  for (i64 feature = THREAD; feature < n_features; feature += LANES) {
    Split split = splits[place * n_features + feature];
    int key = split.gain == 0 ? 0 : key_of(split.gain);  // The two zeros tie.
    i64 merit = key - (i64)split.verdict * 0x100000000;
    if (merit > best_merit) best_merit = merit, best = feature;
  }
  merits[THREAD] = best_merit, features[THREAD] = best;
  BARRIER;
  for (int lane = 0; lane < LANES; lane++) {
    if (merits[lane] > best_merit || (merits[lane] == best_merit && features[lane] < best))
      best_merit = merits[lane], best = features[lane];
  }
  Cell cell = CELL_OF(GROUP, best);
  if (THREAD == 0) best_splits[place] = splits[place * n_features + best];
  for (i64 i = THREAD; i < n_outputs; i += LANES)
    totals[place * n_outputs + i] = cell.total[i * cell.n_slots];
  for (i64 i = THREAD; i < 2 * n_outputs; i += LANES)
    best_sums[place * 2 * n_outputs + i] = sums[(place * n_features + best) * 2 * n_outputs + i];
  for (i64 i = THREAD; i < order_offsets[best + 1] - order_offsets[best]; i += LANES)
    best_orders[place * order_length + i] = cell.order[i];
}
