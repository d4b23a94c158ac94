// How the device goes from one level to the next without the host. It does for each admitted split
// what `_open` in `grow/driver.py`, `write_route` in `tables.py` and `_constrain` in
// `grow/columns.py` do. The children of the node at place p are at 2p and 2p + 1.

// One node, after `choose`. `total` is (outputs,), and `sums` (2, outputs): LEFT and MISSING.
typedef struct {
  Split split;
  int n_outputs;
  GLOBAL const Sum* total;
  GLOBAL const Sum* sums;
  GLOBAL const double* scales;
} Chosen;

FUNCTION bool parts_missing_from_present(Chosen chosen) {
  bool is_alone = true;
  for (int output = 0; output < chosen.n_outputs; output++) {
    Sum left = chosen.sums[output];
    Sum default_side = chosen.split.default_left ? left : minus(chosen.total[output], left);
    is_alone &= is_empty(minus(default_side, chosen.sums[chosen.n_outputs + output]));
  }
  return is_alone;
}

// Where monotone constraints part the children's weights for one output.
FUNCTION float middle_weight(Chosen chosen, int output, Limits limits, Rules rules) {
  Real unit = {1 / chosen.scales[2 * output], 1 / chosen.scales[2 * output + 1]};
  Real left = real_of(chosen.sums[output], unit);
  Real right = real_of(minus(chosen.total[output], chosen.sums[output]), unit);
  Weights weights = {bounded_weight(left, limits, rules), bounded_weight(right, limits, rules)};
  if (chosen.n_outputs > 1) weights = ordered_weights(left, right, limits, rules);
  return (weights.left + weights.right) / 2.0f;
}

// A group takes a parent, and writes its route. If they are evaluated, it writes its children too.
KERNEL(LANES) open_parents(
    GLOBAL Node* nodes, i64 first_parent, i64 are_evaluated, i64 is_open_ended,
    GLOBAL const Rules* rules_at, GLOBAL const double* scales, GLOBAL const i64* monotone,
    GLOBAL float* bounds, GLOBAL const i64* slot_offsets, GLOBAL const i64* order_offsets,
    i64 n_outputs, GLOBAL const Sum* totals, GLOBAL const Split* best_splits,
    GLOBAL const Sum* best_sums, GLOBAL const int* best_orders, i64 order_length,
    GLOBAL Route* routes, GLOBAL u32* route_bits, i64 n_words) {
  i64 place = first_parent + GROUP;
  Node parent = nodes[place];
  Chosen chosen = {best_splits[place], (int)n_outputs, totals + place * n_outputs,
                   best_sums + place * 2 * n_outputs, scales + 2 * parent.tree * n_outputs};
  Split split = chosen.split;
  bool is_open = split.verdict == ADMITTED;
  int feature = is_open ? split.feature : 0;
  int n_bins = (int)(slot_offsets[feature + 1] - slot_offsets[feature] - 1);
  bool is_categorical = is_open && order_offsets[feature] < order_offsets[feature + 1];

  GLOBAL u32* bits = route_bits + GROUP * n_words;
  for (i64 word = THREAD; word < n_words; word += LANES) bits[word] = 0;
  BARRIER;
  for (int i = THREAD; i < (is_categorical ? split.bin + !split.default_left : 0); i += LANES) {
    int code = i < split.bin ? best_orders[place * order_length + i] : n_bins;
    ATOMIC_OR32(bits + (code >> 5), 1u << (code & 31));
  }
  if (THREAD == 0) {
    Route route = {is_open ? feature : -1, split.bin, split.default_left ? n_bins : -1, 0};
    if (is_categorical) route.last_left = CATEGORICAL;
    else if (is_open_ended && parts_missing_from_present(chosen))
      route.last_left = split.default_left ? -1 : n_bins - 1;
    routes[GROUP] = route;
  }

  Rules rules = *rules_at;
  i64 direction = monotone && is_open ? monotone[feature] : 0;
  if (are_evaluated && THREAD < 2) {
    Node child = parent;
    // The left child inherits the parent's buffer. No buffer yet has the parent's place as number.
    child.buffer = !is_open ? -1 : THREAD ? (int)place : parent.buffer;
    child.inherits = is_open && !THREAD;
    if (direction && !bounds) {
      Limits limits = {rules.min_child_weight, parent.lower, parent.upper, (float)direction};
      float middle = middle_weight(chosen, 0, limits, rules);
      if (THREAD == (direction < 0)) child.upper = middle; else child.lower = middle;
    }
    nodes[2 * place + THREAD] = child;
  }
  for (i64 i = THREAD; i < (are_evaluated && bounds ? 2 * n_outputs : 0); i += LANES) {
    int side = (int)(i / n_outputs), output = (int)(i % n_outputs);
    GLOBAL const float* above = bounds + 2 * (place * n_outputs + output);
    GLOBAL float* own = bounds + 2 * ((2 * place + side) * n_outputs + output);
    Limits limits = {rules.min_child_weight, above[0], above[1], (float)direction};
    own[0] = limits.lower, own[1] = limits.upper;
    if (direction) own[side == (direction < 0)] = middle_weight(chosen, output, limits, rules);
  }
}

// Whether a node's ancestors split on `feature`. The roots' places start at `n_trees`.
FUNCTION bool is_above(GLOBAL const Split* best_splits, i64 place, i64 n_trees, i64 feature) {
  bool is_found = false;
  for (place /= 2; place >= n_trees; place /= 2) is_found |= best_splits[place].feature == feature;
  return is_found;
}

// A group takes a node. It allows only the features above it, and those of every group of features
// that holds them all. `vetoes` is (places, features).
KERNEL(LANES) constrain_features(
    GLOBAL const Split* best_splits, i64 first, i64 n_trees, GLOBAL u8* vetoes, i64 n_features,
    GLOBAL const i64* group_starts, GLOBAL const i64* group_features, i64 n_groups) {
  i64 place = first + GROUP, n_above = 0;
  GLOBAL u8* own = vetoes + place * n_features;
  for (i64 above = place / 2; above >= n_trees; above /= 2)
    n_above += !is_above(best_splits, above, n_trees, best_splits[above].feature);
  for (i64 feature = THREAD; feature < n_features; feature += LANES)
    if (own[feature] == ADMITTED && !is_above(best_splits, place, n_trees, feature))
      own[feature] = CONSTRAINT;
  BARRIER;
  for (i64 group = THREAD; group < n_groups; group += LANES) {
    i64 start = group_starts[group], stop = group_starts[group + 1], n_held = 0;
    for (i64 i = start; i < stop; i++)
      n_held += is_above(best_splits, place, n_trees, group_features[i]);
    for (i64 i = start; i < stop && n_held == n_above; i++)
      if (own[group_features[i]] == CONSTRAINT) own[group_features[i]] = ADMITTED;
  }
}
