// The passes over a dense table that its cuts and bins need. Cells are held as keys (`sort_key`),
// by column. The host picks the cuts, from the values that it looks up in sorted columns.

// Write rows of `values` to their places in `keys`, (n_columns, n_rows), and count the missing
// ones. A group turns a patch around in local memory, so that reads and writes are both in runs.
KERNEL(THREADS) keys_by_column(
    GLOBAL const float* values, i64 part_rows, i64 n_columns, i64 first_row,
    GLOBAL u32* keys, i64 n_rows, GLOBAL u32* n_missing) {
  SHARED u32 patch[PATCH_COLUMNS][PATCH_ROWS + 1];
  SHARED u32 missing[PATCH_COLUMNS];
  i64 across = (n_columns + PATCH_COLUMNS - 1) / PATCH_COLUMNS;
  i64 row = GROUP / across * PATCH_ROWS, column = GROUP % across * PATCH_COLUMNS;
  int height = (int)LEAST(part_rows - row, PATCH_ROWS);
  int width = (int)LEAST(n_columns - column, PATCH_COLUMNS);
  if (THREAD < PATCH_COLUMNS) missing[THREAD] = 0;
  BARRIER;
  for (int i = THREAD; i < height * width; i += THREADS) {
    int down = i / width, right = i % width;
    u32 key = patch[right][down] = sort_key(values[(row + down) * n_columns + column + right]);
    if (key == MISSING_KEY) ATOMIC_ADD32(missing + right, 1u);
  }
  BARRIER;
  for (int i = THREAD; i < PATCH_ROWS * width; i += THREADS) {
    int down = i % PATCH_ROWS, right = i / PATCH_ROWS;
    if (down < height) keys[(column + right) * n_rows + first_row + row + down] = patch[right][down];
  }
  if (THREAD < width && missing[THREAD]) ATOMIC_ADD32(n_missing + column + THREAD, missing[THREAD]);
}

// Copy the columns that are to be sorted. A row of no weight counts as missing.
KERNEL(THREADS) take_keys(
    GLOBAL const u32* keys, i64 n_rows, GLOBAL const i64* columns, GLOBAL const i64* weight,
    GLOBAL u32* out) {
  i64 place = GROUP / tiles_in(n_rows), from = columns[place] * n_rows;
  FOR_TILE(row, GROUP % tiles_in(n_rows), n_rows)
    out[place * n_rows + row] = weight && !weight[row] ? MISSING_KEY : keys[from + row];
}

// Give each sorted key the weight of its tile up to and including it.
KERNEL(THREADS) weigh_sorted_tiles(
    GLOBAL const u32* keys, GLOBAL const u32* order, i64 n_rows, GLOBAL const i64* weight,
    GLOBAL i64* cumulative, GLOBAL i64* tile_sums) {
  SHARED Scan scan;
  SHARED i64 weights[TILE];
  i64 tile = GROUP % tiles_in(n_rows), start = GROUP / tiles_in(n_rows) * n_rows + tile * TILE;
  int n_keys = (int)LEAST(n_rows - tile * TILE, TILE), first = THREAD * KEYS_A_THREAD;
  for (int i = THREAD; i < TILE; i += THREADS)
    weights[i] = i < n_keys && keys[start + i] != MISSING_KEY ? weight[order[start + i]] : 0;
  BARRIER;
  i64 own = 0;
  for (int i = first; i < first + KEYS_A_THREAD; i++) own += weights[i];
  i64 sum = sum_before(&scan, own);
  for (int i = first; i < first + KEYS_A_THREAD; i++) weights[i] = sum += weights[i];
  BARRIER;
  for (int i = THREAD; i < n_keys; i += THREADS) cumulative[start + i] = weights[i];
  if (THREAD == 0) tile_sums[GROUP] = scan.total;
}

KERNEL(THREADS) add_earlier_tiles(GLOBAL i64* cumulative, i64 n_rows, GLOBAL const i64* scanned) {
  i64 start = GROUP / tiles_in(n_rows) * n_rows;
  FOR_TILE(i, GROUP % tiles_in(n_rows), n_rows) cumulative[start + i] += scanned[GROUP];
}

// The weight of a column's first `count` keys. `cumulative` is null if each weighs 1.
FUNCTION i64 weight_of_first(GLOBAL const i64* cumulative, i64 start, i64 count) {
  return cumulative && count ? cumulative[start + count - 1] : count;
}

// `asked` is (2, n_asked): columns, and ranks below their weights. `out` is (3, n_asked): the key
// that holds each rank, the weight below that key, and the weight up to and including it.
KERNEL(THREADS) look_up_ranks(
    GLOBAL const u32* keys, GLOBAL const i64* cumulative, i64 n_rows,
    GLOBAL const i64* asked, i64 n_asked, GLOBAL i64* out) {
  i64 i = GROUP * THREADS + THREAD;
  if (i >= n_asked) return;
  i64 start = asked[i] * n_rows, rank = asked[n_asked + i], low = 0, high = n_rows - 1;
  while (low < high) {
    i64 middle = (low + high) >> 1;
    if (weight_of_first(cumulative, start, middle + 1) > rank) high = middle; else low = middle + 1;
  }
  i64 key = out[i] = keys[start + low];
  out[n_asked + i] = weight_of_first(cumulative, start, first_from(keys + start, 0, low, key));
  out[2 * n_asked + i] =
      weight_of_first(cumulative, start, first_from(keys + start, low, n_rows, key + 1));
}

// `keys` are those of the columns from `first_column` on. `edges` are the keys at which bins end.
KERNEL(THREADS) bin_keys(
    GLOBAL const u32* keys, i64 n_rows, i64 first_column, GLOBAL const i64* offsets,
    GLOBAL const u32* edges, GLOBAL u8* by_column, i64 code_width) {
  i64 place = GROUP / tiles_in(n_rows), column = first_column + place;
  GLOBAL const u32* own_edges = edges + offsets[column];
  u32 n_bins = (u32)(offsets[column + 1] - offsets[column]);
  FOR_TILE(row, GROUP % tiles_in(n_rows), n_rows) {
    u32 key = keys[place * n_rows + row], code = 0;
    for (u32 n_left = n_bins; n_left > 1; n_left -= n_left >> 1)  // The last bin has no end.
      code += own_edges[code + (n_left >> 1) - 1] <= key ? n_left >> 1 : 0;
    if (key == MISSING_KEY) code = n_bins;
    i64 cell = column * n_rows + row;
    if (code_width == 1) by_column[cell] = (u8)code;
    else if (code_width == 2) ((GLOBAL u16*)by_column)[cell] = (u16)code;
    else ((GLOBAL u32*)by_column)[cell] = code;
  }
}
