// Histograms, i64 (buffers, outputs, n_slots, 2). The last slot holds the node's total.
//
// A group sums one tile of rows, for one output and one block of features, in local memory, and
// adds the result to the node's buffer. Where the slots do not fit, or outnumber the cells, it adds
// to the buffer directly.

typedef struct __attribute__((aligned(8))) { float grad, hess; } Pair;
typedef struct { i64 grad, hess; } Sum;

// The four words of each slot lie in four planes, so that neighbouring slots are in other banks.
typedef struct { u32 words[4][LOCAL_SLOTS + 1]; } Partial;
#define TOTAL LOCAL_SLOTS

// One group's share of a launch.
typedef struct {
  i64 start, stop;
  GLOBAL const Pair* pairs;
  double grad_scale, hess_scale;
  GLOBAL i64* out;
} Share;

// The arguments that both kinds of page have. `pairs` is (planes, n_rows).
#define SOURCE                                                                            \
  GLOBAL const Span* spans, i64 n_spans, i64 tile_rows, GLOBAL const u32* rows,           \
  GLOBAL const Pair* pairs, i64 n_rows, i64 page_start, GLOBAL const i64* planes,         \
  GLOBAL const double* scales, GLOBAL i64* buffers, i64 n_outputs, i64 n_slots
#define SHARE_OF(task)                                                                    \
  share_of(task, spans, n_spans, tile_rows, rows, pairs, n_rows, page_start, planes, scales, \
           buffers, n_outputs, n_slots)

FUNCTION Share share_of(i64 task, SOURCE) {
  i64 tile = task / n_outputs, output = task % n_outputs;
  Span span = spans[span_of_tile(spans, n_spans, tile)];
  Share share;
  share.start = span.start + (tile - span.first_tile) * tile_rows;
  share.stop = LEAST(share.start + tile_rows, span.stop);
  share.pairs = pairs + (planes[span.tree] + output) * n_rows + page_start;
  share.grad_scale = scales[2 * (span.tree * n_outputs + output)];
  share.hess_scale = scales[2 * (span.tree * n_outputs + output) + 1];
  share.out = buffers + 2 * (span.subject * n_outputs + output) * n_slots;
  return share;
}

FUNCTION Sum fixed_pair(Share share, u32 row) {
  Pair pair = share.pairs[row];
  Sum fixed = {(i64)(pair.grad * share.grad_scale), (i64)(pair.hess * share.hess_scale)};
  return fixed;
}

FUNCTION void clear_partial(LOCAL Partial* partial, int n_local) {
  for (int word = 0; word < 4; word++) {
    for (int slot = THREAD; slot < n_local; slot += THREADS) partial->words[word][slot] = 0;
    if (THREAD == 0) partial->words[word][TOTAL] = 0;
  }
}

FUNCTION void add_local(LOCAL Partial* partial, int slot, Sum sum) {
  add_in_words(&partial->words[0][slot], &partial->words[1][slot], sum.grad);
  add_in_words(&partial->words[2][slot], &partial->words[3][slot], sum.hess);
}

FUNCTION void add_global(GLOBAL i64* out, i64 slot, Sum sum) {
  if (sum.grad) ATOMIC_ADD64(out + 2 * slot, sum.grad);
  if (sum.hess) ATOMIC_ADD64(out + 2 * slot + 1, sum.hess);
}

FUNCTION Sum partial_sum(LOCAL const Partial* partial, int slot) {
  Sum sum = {from_words(partial->words[0][slot], partial->words[1][slot]),
             from_words(partial->words[2][slot], partial->words[3][slot])};
  return sum;
}

FUNCTION void flush_partial(
    LOCAL const Partial* partial, int n_local, GLOBAL i64* out, i64 first_slot, i64 n_slots) {
  for (int slot = THREAD; slot < n_local; slot += THREADS)
    add_global(out, first_slot + slot, partial_sum(partial, slot));
  if (THREAD == 0 && first_slot == 0) add_global(out, n_slots - 1, partial_sum(partial, TOTAL));
}

FUNCTION int slots_to_keep_local(i64 n_slots, i64 n_cells) {
  return n_slots <= LOCAL_SLOTS && n_slots < 2 * n_cells ? (int)n_slots : 0;
}

// Block b has the features `block_edges[b]:block_edges[b + 1]`. The blocks of a tile are
// neighbouring groups, so they find its rows in the cache.
KERNEL(THREADS) sum_dense(
    SOURCE, GLOBAL const u8* by_row, i64 code_width, GLOBAL const i64* slot_offsets,
    GLOBAL const i64* block_edges, i64 n_blocks) {
  SHARED Partial partial;
  Share share = SHARE_OF(GROUP / n_blocks);
  i64 n_features = block_edges[n_blocks], first = block_edges[GROUP % n_blocks];
  int width = (int)(block_edges[GROUP % n_blocks + 1] - first);
  i64 first_slot = slot_offsets[first];
  int n_local = slots_to_keep_local(
      slot_offsets[first + width] - first_slot, (share.stop - share.start) * width);
  clear_partial(&partial, n_local);
  BARRIER;
  Sum total = {0, 0};
  // Neighbouring threads start at other features, or a coarse one would make them all collide.
  int at = THREAD % width;
  GLOBAL const i64* offsets = slot_offsets + first;
  for (i64 i = share.start + THREAD; i < share.stop; i += THREADS) {
    u32 row = rows[i];
    Sum pair = fixed_pair(share, row);
    total.grad += pair.grad, total.hess += pair.hess;
    GLOBAL const u8* codes = by_row + (row * n_features + first) * code_width;
    for (int done = 0; done < width; done++, at = at + 1 == width ? 0 : at + 1) {
      i64 slot = offsets[at] + code_at(codes, code_width, at);
      if (n_local) add_local(&partial, (int)(slot - first_slot), pair);
      else add_global(share.out, slot, pair);
    }
  }
  if (first == 0) add_local(&partial, TOTAL, total);
  BARRIER;
  flush_partial(&partial, n_local, share.out, first_slot, n_slots);
}

KERNEL(THREADS) sum_sparse(
    SOURCE, GLOBAL const i64* row_ptr, GLOBAL const u32* slots, i64 row_cells) {
  SHARED Partial partial;
  Share share = SHARE_OF(GROUP);
  int n_local = slots_to_keep_local(n_slots - 1, (share.stop - share.start) * row_cells);
  clear_partial(&partial, n_local);
  BARRIER;
  Sum total = {0, 0};
  for (i64 i = share.start + THREAD; i < share.stop; i += THREADS) {
    u32 row = rows[i];
    Sum pair = fixed_pair(share, row);
    total.grad += pair.grad, total.hess += pair.hess;
    for (i64 cell = row_ptr[row], end = row_ptr[row + 1]; cell < end; cell++) {
      if (n_local) add_local(&partial, (int)slots[cell], pair);
      else add_global(share.out, slots[cell], pair);
    }
  }
  add_local(&partial, TOTAL, total);
  BARRIER;
  flush_partial(&partial, n_local, share.out, 0, n_slots);
}

// CLEAR, COPY or SUBTRACT runs of `length` cells. `jobs` is (target, source) pairs.
KERNEL(THREADS) update_histograms(
    GLOBAL i64* targets, GLOBAL const i64* sources, GLOBAL const i64* jobs, i64 length,
    i64 action) {
  i64 job = GROUP / tiles_in(length), tile = GROUP % tiles_in(length);
  GLOBAL i64* target = targets + jobs[2 * job] * length;
  GLOBAL const i64* source = sources + jobs[2 * job + 1] * length;
  FOR_TILE(i, tile, length)
    target[i] = action == CLEAR ? 0 : action == COPY ? source[i] : target[i] - source[i];
}
