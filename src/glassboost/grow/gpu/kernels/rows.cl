// Which rows are in which node. Only the rows that a tree is fitted on are listed.
//
// The row list has two halves, and a partition moves a run from one to the same place in the other.
// The children's runs start empty, at its two ends, and each group claims room in them for its tile.
// Tiles land in any order, which no integer sum can notice, so one pass is enough.

#define ITEMS (TILE / THREADS)
#define FLAG_WORDS (TILE / 32)

// Item k of a thread is the tile's row k * THREADS + THREAD, and has that bit of `flags`.
typedef struct {
  u32 flags[FLAG_WORDS], n_before[FLAG_WORDS];
  i64 left_place, right_place;
} Claim;

// Move a tile's rows, by bit k of `lefts`, to the end of `left` or the start of `right`, if any.
FUNCTION void move_tile(
    LOCAL Claim* claim, const u32* own, u32 lefts, int length, GLOBAL Run* left, GLOBAL Run* right,
    GLOBAL u32* rows) {
  if (THREAD < FLAG_WORDS) claim->flags[THREAD] = 0;
  BARRIER;
  UNROLL for (int k = 0; k < ITEMS; k++)
    NOTE_FLAG(&claim->flags[(k * THREADS + THREAD) / 32], lefts >> k & 1);
  BARRIER;
  if (THREAD < FLAG_WORDS) {
    int count = 0;
    UNROLL for (int word = 0; word < FLAG_WORDS; word++)
      count += word < THREAD ? COUNT_BITS(claim->flags[word]) : 0;
    claim->n_before[THREAD] = count;
    if (THREAD == FLAG_WORDS - 1 && length) {
      i64 n_left = count + COUNT_BITS(claim->flags[THREAD]), n_right = length - n_left;
      i64 left_place = ATOMIC_ADD64(&left->stop, n_left);
      claim->right_place = right ? ATOMIC_ADD64(&right->start, -n_right) - n_right : 0;
      claim->left_place = left_place;
    }
  }
  BARRIER;
  UNROLL for (int k = 0; k < ITEMS; k++) {
    int i = k * THREADS + THREAD;
    u32 earlier = claim->flags[i / 32] & ((1u << THREAD % 32) - 1);
    int n_left = claim->n_before[i / 32] + COUNT_BITS(earlier);
    bool is_left = lefts >> k & 1;
    if (is_left || (right && i < length))
      rows[is_left ? claim->left_place + n_left : claim->right_place + (i - n_left)] = own[k];
  }
}

// List a page's rows for each tree. `fitted` is (trees, n_rows), or null for all rows.
KERNEL(THREADS) fill_roots(
    GLOBAL Run* runs, i64 first, i64 n_pages, i64 page, GLOBAL u32* rows, GLOBAL const u8* fitted,
    i64 n_rows, i64 page_start, i64 page_rows) {
  SHARED Claim claim;
  i64 tree = GROUP / tiles_in(page_rows), start = GROUP % tiles_in(page_rows) * TILE;
  int length = (int)LEAST(page_rows - start, TILE);
  u32 own[ITEMS], lefts = 0;
  UNROLL for (int k = 0; k < ITEMS; k++) {
    int i = k * THREADS + THREAD;
    own[k] = (u32)(start + i);
    lefts |= (u32)(i < length && (!fitted || fitted[tree * n_rows + page_start + start + i])) << k;
  }
  move_tile(&claim, own, lefts, length, runs + (first + tree) * n_pages + page, 0, rows);
}

// One group writes a span for each parent, and its children's empty runs.
KERNEL(THREADS) plan_partition(
    GLOBAL Run* runs, i64 first, i64 n_pages, i64 page, GLOBAL Span* spans, i64 n_parents,
    GLOBAL const Route* routes, GLOBAL const Run* parent_runs, i64 first_parent, i64 half_length) {
  SHARED Scan scan;
  i64 low = n_parents * THREAD / THREADS, high = n_parents * (THREAD + 1) / THREADS;
  for (i64 parent = low; parent < high; parent++) {
    Run run = {0, 0};
    if (routes[parent].feature >= 0) run = parent_runs[(first_parent + parent) * n_pages + page];
    spans[parent].start = run.start, spans[parent].stop = run.stop;
    i64 shift = run.start < half_length ? half_length : -half_length;
    GLOBAL Run* left = runs + (first + 2 * parent) * n_pages + page;
    left[0].start = left[0].stop = run.start + shift;
    left[n_pages].start = left[n_pages].stop = run.stop + shift;
  }
  number_tiles(&scan, spans, low, high, TILE);
}

// `route_bits` is (parents, n_words).
KERNEL(THREADS) partition(
    GLOBAL Run* runs, i64 first, i64 n_pages, i64 page, GLOBAL const Span* spans, i64 n_parents,
    GLOBAL const Route* routes, GLOBAL const u32* route_bits, i64 n_words, GLOBAL u32* rows, PAGE) {
  SHARED Claim claim;
  Page bins = THE_PAGE;
  i64 parent = span_of_tile(spans, n_parents, GROUP);
  Run tile = run_of_tile(spans[parent], GROUP);
  Route route = routes[parent];
  int length = (int)(tile.stop - tile.start);
  // Each kind of load is started for all items before any is waited for.
  u32 own[ITEMS], codes[ITEMS], lefts = 0;
  UNROLL for (int k = 0; k < ITEMS; k++)
    own[k] = k * THREADS + THREAD < length ? rows[tile.start + k * THREADS + THREAD] : 0;
  if (length && by_column && code_width == 1) {
    UNROLL for (int k = 0; k < ITEMS; k++) codes[k] = by_column[route.feature * page_rows + own[k]];
  } else if (length && by_column && code_width == 2) {
    GLOBAL const u16* column = (GLOBAL const u16*)by_column + route.feature * page_rows;
    UNROLL for (int k = 0; k < ITEMS; k++) codes[k] = column[own[k]];
  } else {
    UNROLL for (int k = 0; k < ITEMS; k++)
      codes[k] = k * THREADS + THREAD < length ? code_of(bins, own[k], route.feature) : 0;
  }
  UNROLL for (int k = 0; k < ITEMS; k++)
    if (k * THREADS + THREAD < length)
      lefts |= (u32)goes_left(route, route_bits + parent * n_words, codes[k]) << k;
  GLOBAL Run* left = runs + (first + 2 * parent) * n_pages + page;
  move_tile(&claim, own, lefts, length, left, left + n_pages, rows);
}

// Finished trees, each with its root and the first of the model's outputs that it adds to.
typedef struct { int root, output; } Rooted;

#define FINISHED GLOBAL const Route* routes, GLOBAL const u32* route_bits, i64 n_words

// Send WALKS rows down a tree side by side, so that their loads overlap.
FUNCTION void find_leaves(FINISHED, Page bins, const i64* rows, int root, int* nodes) {
  UNROLL for (int k = 0; k < WALKS; k++) nodes[k] = root;
  for (bool is_moving = true; is_moving;) {
    Route own[WALKS];
    u32 codes[WALKS];
    UNROLL for (int k = 0; k < WALKS; k++) own[k] = routes[nodes[k]];
    UNROLL for (int k = 0; k < WALKS; k++)
      codes[k] = own[k].feature >= 0 ? code_of(bins, rows[k], own[k].feature) : 0;
    is_moving = false;
    UNROLL for (int k = 0; k < WALKS; k++) {
      if (own[k].feature < 0) continue;
      nodes[k] = own[k].left + !goes_left(own[k], route_bits + nodes[k] * n_words, codes[k]);
      is_moving = true;
    }
  }
}

#define ROW_OF_WALK(k) ((GROUP * WALKS + (k)) * THREADS + THREAD)

// `values` is (nodes, width), and `margin` (rows, n_outputs). A row's trees are added in order.
KERNEL(THREADS) add_leaves(
    FINISHED, PAGE, i64 page_start, GLOBAL const Rooted* trees, i64 n_trees,
    GLOBAL const float* values, i64 width, GLOBAL float* margin, i64 n_outputs) {
  Page bins = THE_PAGE;
  i64 rows[WALKS];
  int leaves[WALKS];
  UNROLL for (int k = 0; k < WALKS; k++) rows[k] = LEAST(ROW_OF_WALK(k), page_rows - 1);
  for (i64 tree = 0; tree < n_trees; tree++) {
    find_leaves(routes, route_bits, n_words, bins, rows, trees[tree].root, leaves);
    UNROLL for (int k = 0; k < WALKS; k++) {
      GLOBAL float* own = margin + (page_start + rows[k]) * n_outputs + trees[tree].output;
      for (i64 column = 0; column < (ROW_OF_WALK(k) < page_rows ? width : 0); column++)
        own[column] += values[leaves[k] * width + column];
    }
  }
}

KERNEL(THREADS) mark_leaves(
    FINISHED, PAGE, i64 page_start, i64 root, GLOBAL int* positions, i64 first) {
  Page bins = THE_PAGE;
  i64 rows[WALKS];
  int leaves[WALKS];
  UNROLL for (int k = 0; k < WALKS; k++) rows[k] = LEAST(ROW_OF_WALK(k), page_rows - 1);
  find_leaves(routes, route_bits, n_words, bins, rows, (int)root, leaves);
  UNROLL for (int k = 0; k < WALKS; k++)
    if (ROW_OF_WALK(k) < page_rows) positions[first + page_start + rows[k]] = leaves[k] - (int)root;
}
