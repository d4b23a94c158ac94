// Which rows are in which node.
//
// The row list has two halves, and a partition moves a span from one to the same place in the
// other. Each group sorts a tile in local memory, and claims room for it from both ends of the
// span. Tiles land in any order, which no integer sum can notice, so one pass is enough.

#define ITEMS (TILE / THREADS)
#define RUN 16

typedef struct {
  u32 rows[TILE], sorted[TILE];
  u32 counts[THREADS], run_counts[THREADS / RUN];
  u8 goes_left[TILE];
  i64 left_place, right_place;
} Tile;

FUNCTION i64 tile_start(Span span) { return span.start + (GROUP - span.first_tile) * TILE; }

FUNCTION int tile_length(Span span) { return (int)LEAST(span.stop - tile_start(span), TILE); }

// `claimed` counts the rows that have gone to the left and to the right of the span.
FUNCTION void scatter_tile(
    LOCAL Tile* tile, Span span, i64 half_length, GLOBAL i64* claimed, GLOBAL u32* rows) {
  int length = tile_length(span), first = THREAD * ITEMS, last = LEAST(first + ITEMS, length);
  BARRIER;
  u32 own = 0;
  for (int i = first; i < last; i++) own += tile->goes_left[i];
  tile->counts[THREAD] = own;
  BARRIER;
  if (THREAD < THREADS / RUN) {
    u32 in_run = 0;
    for (int i = 0; i < RUN; i++) in_run += tile->counts[THREAD * RUN + i];
    tile->run_counts[THREAD] = in_run;
  }
  BARRIER;
  int before = 0, n_left = 0;
  for (int run = 0; run < THREADS / RUN; run++) {
    before += run < THREAD / RUN ? tile->run_counts[run] : 0;
    n_left += tile->run_counts[run];
  }
  for (int i = THREAD / RUN * RUN; i < THREAD; i++) before += tile->counts[i];
  for (int i = first; i < last; i++) {
    tile->sorted[tile->goes_left[i] ? before : n_left + i - before] = tile->rows[i];
    before += tile->goes_left[i];
  }
  if (THREAD == 0) {
    i64 shift = span.start < half_length ? half_length : -half_length;
    tile->left_place = shift + span.start + ATOMIC_ADD64(claimed, (i64)n_left);
    i64 right_end = shift + span.stop - ATOMIC_ADD64(claimed + 1, (i64)(length - n_left));
    tile->right_place = right_end - length;
  }
  BARRIER;
  for (int i = THREAD; i < length; i += THREADS)
    rows[(i < n_left ? tile->left_place : tile->right_place) + i] = tile->sorted[i];
}

// List a page's rows for each tree, the fitted ones first. `fitted` is (trees, n_rows), or null.
KERNEL(THREADS) fill_roots(
    GLOBAL const Span* spans, i64 n_spans, GLOBAL u32* rows, i64 half_length, GLOBAL i64* claimed,
    GLOBAL const u8* fitted, i64 n_rows, i64 page_start) {
  SHARED Tile tile;
  i64 job = span_of_tile(spans, n_spans, GROUP);
  Span span = spans[job];
  for (int i = THREAD; i < tile_length(span); i += THREADS) {
    i64 row = tile_start(span) - span.start + i;
    tile.rows[i] = (u32)row;
    tile.goes_left[i] = fitted ? fitted[span.tree * n_rows + page_start + row] : 1;
  }
  scatter_tile(&tile, span, half_length, claimed + 2 * job, rows);
}

// `routes` is (nodes, n_codes): whether a code of the node's feature goes left.
KERNEL(THREADS) partition_dense(
    GLOBAL const Span* spans, i64 n_spans, GLOBAL u32* rows, i64 half_length, GLOBAL i64* claimed,
    GLOBAL const int* features, GLOBAL const u8* routes, i64 n_codes,
    GLOBAL const u8* by_column, i64 code_width, i64 page_rows) {
  SHARED Tile tile;
  i64 job = span_of_tile(spans, n_spans, GROUP);
  Span span = spans[job];
  i64 column = features[span.subject] * page_rows;
  for (int i = THREAD; i < tile_length(span); i += THREADS) {
    u32 row = tile.rows[i] = rows[tile_start(span) + i];
    u32 code = code_at(by_column, code_width, column + row);
    tile.goes_left[i] = routes[span.subject * n_codes + code];
  }
  scatter_tile(&tile, span, half_length, claimed + 2 * job, rows);
}

// Each row is searched for the feature, so the device needs no copy of the cells by column.
KERNEL(THREADS) partition_sparse(
    GLOBAL const Span* spans, i64 n_spans, GLOBAL u32* rows, i64 half_length, GLOBAL i64* claimed,
    GLOBAL const int* features, GLOBAL const u8* routes, i64 n_codes,
    GLOBAL const i64* row_ptr, GLOBAL const u32* slots, GLOBAL const i64* slot_offsets) {
  SHARED Tile tile;
  i64 job = span_of_tile(spans, n_spans, GROUP);
  Span span = spans[job];
  i64 first = slot_offsets[features[span.subject]];
  i64 missing = slot_offsets[features[span.subject] + 1] - 1;
  for (int i = THREAD; i < tile_length(span); i += THREADS) {
    u32 row = tile.rows[i] = rows[tile_start(span) + i];
    i64 end = row_ptr[row + 1], cell = first_from(slots, row_ptr[row], end, first);
    i64 slot = cell < end ? LEAST((i64)slots[cell], missing) : missing;
    tile.goes_left[i] = routes[span.subject * n_codes + slot - first];
  }
  scatter_tile(&tile, span, half_length, claimed + 2 * job, rows);
}

// `values` is (leaves, width), and `margin` (rows, n_outputs). No two trees share an output.
KERNEL(THREADS) add_leaves(
    GLOBAL const Span* spans, i64 n_spans, GLOBAL const u32* rows, i64 page_start,
    GLOBAL const float* values, i64 width, GLOBAL const i64* outputs,
    GLOBAL float* margin, i64 n_outputs) {
  Span span = spans[span_of_tile(spans, n_spans, GROUP)];
  FOR_TILE(i, GROUP - span.first_tile, span.stop - span.start) {
    i64 first = (page_start + rows[span.start + i]) * n_outputs + outputs[span.tree];
    for (i64 column = 0; column < width; column++)
      margin[first + column] += values[span.subject * width + column];
  }
}

KERNEL(THREADS) mark_leaves(
    GLOBAL const Span* spans, i64 n_spans, GLOBAL const u32* rows, i64 page_start,
    GLOBAL const int* ids, GLOBAL int* positions) {
  Span span = spans[span_of_tile(spans, n_spans, GROUP)];
  FOR_TILE(i, GROUP - span.first_tile, span.stop - span.start)
    positions[page_start + rows[span.start + i]] = ids[span.subject];
}
