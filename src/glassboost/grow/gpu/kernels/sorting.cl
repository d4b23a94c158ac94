// A stable radix sort of 32-bit keys, four bits a pass, of many segments of one length at once.
//
// A pass counts each tile's digits, scans the counts, and moves each tile's keys to their places.
// The counts are laid out as (segments, DIGITS, tiles).

#define MISSING_KEY 0xFFFFFFFFu
#define KEYS_A_THREAD (TILE / THREADS)
#define SCAN_RUN 16
#if DIGITS != 16 || THREADS != DIGITS * DIGITS || KEYS_A_THREAD > 15
#error "A thread counts its digits in the 16 nibbles of one word."
#endif

// Keys are in the order of the floats, with NaN last.
FUNCTION u32 sort_key(float value) {
  u32 bits = (u32)BITS_OF_FLOAT(value);
  return value == value ? bits ^ ((0u - (bits >> 31)) | 0x80000000u) : MISSING_KEY;
}

// The spare word after each run keeps the runs in different banks of local memory.
typedef struct {
  i64 in_run[THREADS / SCAN_RUN][SCAN_RUN + 1], runs[THREADS / SCAN_RUN], total;
} Scan;

FUNCTION i64 scan_in_place(LOCAL i64* values, int count) {
  i64 sum = 0;
  for (int i = 0; i < count; i++) {
    i64 value = values[i];
    values[i] = sum;
    sum += value;
  }
  return sum;
}

// Return the sum of `own` over the group's earlier threads. All threads must call this, and pass a
// barrier before they use the same `scan` again.
FUNCTION i64 sum_before(LOCAL Scan* scan, i64 own) {
  scan->in_run[THREAD / SCAN_RUN][THREAD % SCAN_RUN] = own;
  BARRIER;
  if (THREAD < THREADS / SCAN_RUN)
    scan->runs[THREAD] = scan_in_place(scan->in_run[THREAD], SCAN_RUN);
  BARRIER;
  if (THREAD == 0) scan->total = scan_in_place(scan->runs, THREADS / SCAN_RUN);
  BARRIER;
  return scan->runs[THREAD / SCAN_RUN] + scan->in_run[THREAD / SCAN_RUN][THREAD % SCAN_RUN];
}

// Replace each value by the sum of those before it in its row. A group takes a row, which should
// be short: one value for each tile of something else.
KERNEL(THREADS) scan_rows(GLOBAL i64* values, i64 length, GLOBAL i64* totals) {
  SHARED Scan scan;
  GLOBAL i64* row = values + GROUP * length;
  i64 share = (length + THREADS - 1) / THREADS;
  i64 first = THREAD * share, stop = LEAST(first + share, length), own = 0;
  for (i64 i = first; i < stop; i++) own += row[i];
  i64 sum = sum_before(&scan, own);
  for (i64 i = first; i < stop; i++) {
    i64 value = row[i];
    row[i] = sum;
    sum += value;
  }
  if (THREAD == 0) totals[GROUP] = scan.total;
}

KERNEL(THREADS) count_digits(GLOBAL const u32* keys, i64 length, i64 shift, GLOBAL i64* counts) {
  SHARED u64 nibbles[THREADS];
  SHARED u32 in_runs[THREADS];
  i64 n_tiles = tiles_in(length), segment = GROUP / n_tiles, tile = GROUP % n_tiles;
  u64 own = 0;
  FOR_TILE(i, tile, length) own += (u64)1 << 4 * (keys[segment * length + i] >> shift & 15);
  nibbles[THREAD] = own;
  BARRIER;
  u32 count = 0;
  for (int i = 0; i < DIGITS; i++)
    count += (u32)(nibbles[THREAD / DIGITS * DIGITS + i] >> 4 * (THREAD % DIGITS)) & 15;
  in_runs[THREAD] = count;
  BARRIER;
  if (THREAD < DIGITS) {
    u32 total = 0;
    for (int run = 0; run < DIGITS; run++) total += in_runs[run * DIGITS + THREAD];
    counts[(segment * DIGITS + THREAD) * n_tiles + tile] = total;
  }
}

// A thread's counter of a digit. Each thread later scans DIGITS neighbours, hence the padding.
FUNCTION int counter_of(u32 digit, int thread) {
  int flat = (int)digit * THREADS + thread;
  return flat + flat / DIGITS * 2;
}

// Sort a tile by one digit in local memory, so that neighbouring threads write neighbouring keys.
// `order` is null in the first pass, and `out_order` if no order is wanted.
KERNEL(THREADS) move_by_digit(
    GLOBAL const u32* keys, GLOBAL const u32* order, i64 length, i64 shift,
    GLOBAL const i64* scanned, GLOBAL const i64* totals, GLOBAL u32* out, GLOBAL u32* out_order) {
  SHARED Scan scan;
  SHARED u16 counters[THREADS * (DIGITS + 2)];
  SHARED u16 origins[TILE];
  SHARED u32 sorted[TILE];
  SHARED i64 offsets[DIGITS];
  i64 n_tiles = tiles_in(length), segment = GROUP / n_tiles, tile = GROUP % n_tiles;
  i64 start = segment * length + tile * TILE;
  int n_keys = (int)LEAST(length - tile * TILE, TILE);
  int first = THREAD * KEYS_A_THREAD, stop = LEAST(first + KEYS_A_THREAD, n_keys);

  for (int digit = 0; digit < DIGITS; digit++) counters[counter_of(digit, THREAD)] = 0;
  for (int i = first; i < stop; i++) counters[counter_of(keys[start + i] >> shift & 15, THREAD)]++;
  BARRIER;
  int own = 0;
  for (int i = 0; i < DIGITS; i++) own += counters[THREAD * (DIGITS + 2) + i];
  int sum = (int)sum_before(&scan, own);
  if (THREAD % DIGITS == 0) {  // This thread's counters are the first ones of a digit.
    int digit = THREAD / DIGITS;
    i64 offset = segment * length + scanned[(segment * DIGITS + digit) * n_tiles + tile] - sum;
    for (int lower = 0; lower < digit; lower++) offset += totals[segment * DIGITS + lower];
    offsets[digit] = offset;
  }
  for (int i = 0; i < DIGITS; i++) {
    int count = counters[THREAD * (DIGITS + 2) + i];
    counters[THREAD * (DIGITS + 2) + i] = (u16)sum;
    sum += count;
  }
  BARRIER;
  for (int i = first; i < stop; i++) {
    u32 key = keys[start + i];
    int place = counters[counter_of(key >> shift & 15, THREAD)]++;
    sorted[place] = key;
    origins[place] = (u16)i;
  }
  BARRIER;
  for (int i = THREAD; i < n_keys; i += THREADS) {
    i64 place = offsets[sorted[i] >> shift & 15] + i;
    out[place] = sorted[i];
    if (out_order)
      out_order[place] = order ? order[start + origins[i]] : (u32)(tile * TILE + origins[i]);
  }
}
