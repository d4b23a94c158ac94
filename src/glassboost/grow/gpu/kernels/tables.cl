// What the kernels know of a batch of nodes. `tables.py` has the same records.
//
// A batch's nodes lie in the tables from the place `first` on, each left child before its sibling.

typedef struct __attribute__((aligned(8))) { float grad, hess; } Pair;
typedef struct { i64 grad, hess; } Sum;

// A node with no buffer is not there, or is not evaluated. If it `inherits`, its buffer holds its
// parent's histogram.
typedef struct {
  int buffer, tree, inherits;
  float lower, upper;
} Node;

typedef struct {
  int feature, bin;
  float gain;
  u8 default_left, verdict, padding[2];
} Split;

// A split as the rows meet it. `feature` is -1 if there is none. The code `missing_left` goes left,
// as do those up to `last_left`. If that is CATEGORICAL, the codes with a bit go right instead.
typedef struct __attribute__((aligned(16))) { int feature, last_left, missing_left, left; } Route;

FUNCTION bool goes_left(Route route, GLOBAL const u32* bits, u32 code) {
  if (route.last_left == CATEGORICAL) return !(bits[code >> 5] >> (code & 31) & 1);
  return (int)code <= route.last_left || (int)code == route.missing_left;
}

// A node's rows in one page, as a run of the row list. `runs` is (places, pages).
typedef struct { i64 start, stop; } Run;

FUNCTION i64 count_rows(GLOBAL const Run* runs, i64 place, i64 n_pages) {
  i64 count = 0;
  for (i64 page = 0; page < n_pages; page++)
    count += runs[place * n_pages + page].stop - runs[place * n_pages + page].start;
  return count;
}

// One launch serves a whole batch: its runs are cut into tiles, which are dealt out to the groups.
// The host does not know how many there are, so it starts too many groups, and the last get no rows.
typedef struct { i64 start, stop, first_tile, tile_rows; } Span;

// Each thread has written the runs of the spans `low:high`.
FUNCTION void number_tiles(LOCAL Scan* scan, GLOBAL Span* spans, i64 low, i64 high, i64 tile_rows) {
  i64 n_tiles = 0;
  for (i64 i = low; i < high; i++) {
    spans[i].first_tile = n_tiles, spans[i].tile_rows = tile_rows;
    n_tiles += (spans[i].stop - spans[i].start + tile_rows - 1) / tile_rows;
  }
  i64 before = sum_before(scan, n_tiles);
  for (i64 i = low; i < high; i++) spans[i].first_tile += before;
}

FUNCTION i64 span_of_tile(GLOBAL const Span* spans, i64 n_spans, i64 tile) {
  i64 low = 0, high = n_spans;
  while (high - low > 1) {
    i64 middle = (low + high) >> 1;
    if (spans[middle].first_tile <= tile) low = middle; else high = middle;
  }
  return low;
}

FUNCTION Run run_of_tile(Span span, i64 tile) {
  Run run;
  run.start = LEAST(span.start + (tile - span.first_tile) * span.tile_rows, span.stop);
  run.stop = LEAST(run.start + span.tile_rows, span.stop);
  return run;
}

// A page's bins. Dense ones have `codes`, which is (features, rows), and sparse ones `row_ptr`.
typedef struct {
  GLOBAL const u8* codes;
  i64 code_width, n_rows;
  GLOBAL const i64* row_ptr;
  GLOBAL const u32* slots;
  GLOBAL const i64* slot_offsets;
} Page;

#define PAGE                                                                                  \
  GLOBAL const u8* by_column, i64 code_width, i64 page_rows, GLOBAL const i64* row_ptr,       \
  GLOBAL const u32* slots, GLOBAL const i64* slot_offsets
#define THE_PAGE {by_column, code_width, page_rows, row_ptr, slots, slot_offsets}

// A sparse row is searched for the feature, so the device needs no copy of the cells by column.
FUNCTION u32 code_of(Page page, i64 row, int feature) {
  if (page.codes) return code_at(page.codes, page.code_width, feature * page.n_rows + row);
  i64 first = page.slot_offsets[feature], missing = page.slot_offsets[feature + 1] - 1;
  i64 end = page.row_ptr[row + 1], cell = first_from(page.slots, page.row_ptr[row], end, first);
  return (u32)((cell < end ? LEAST((i64)page.slots[cell], missing) : missing) - first);
}
