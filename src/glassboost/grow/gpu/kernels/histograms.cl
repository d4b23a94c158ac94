// Histograms, i64 (buffers, outputs, n_slots, 2). The last slot holds the node's total.
//
// A group sums one tile of rows, for one output and one block of features, in local memory, and
// adds the result to the node's buffer.

#define NODES \
  GLOBAL const Node* nodes, GLOBAL const Run* runs, i64 first, i64 n_pages, i64 may_trade

// Of two siblings, one is summed and one inherits. The host names them before the rows are counted.
// If the heir turns out to be the smaller, they trade: its rows are summed, into the other's buffer.
FUNCTION bool do_trade(NODES, i64 summed, i64 heir) {
  return may_trade && nodes[first + heir].inherits &&
         count_rows(runs, first + heir, n_pages) < count_rows(runs, first + summed, n_pages);
}
#define TRADES(summed) do_trade(nodes, runs, first, n_pages, may_trade, summed, (summed) ^ 1)

FUNCTION bool is_summed(Node node) { return node.buffer >= 0 && !node.inherits; }

// One group writes a span for each node. They make at most `n_tiles` whole tiles.
KERNEL(THREADS) plan_sums(NODES, i64 page, GLOBAL Span* spans, i64 n_nodes, i64 n_tiles) {
  SHARED Scan scan;
  i64 low = n_nodes * THREAD / THREADS, high = n_nodes * (THREAD + 1) / THREADS, n_rows = 0;
  for (i64 i = low; i < high; i++) {
    Run run = {0, 0};
    if (is_summed(nodes[first + i])) run = runs[(first + (i ^ TRADES(i))) * n_pages + page];
    spans[i].start = run.start, spans[i].stop = run.stop;
    n_rows += run.stop - run.start;
  }
  sum_before(&scan, n_rows);
  i64 tile_rows = MOST((scan.total + n_tiles - 1) / n_tiles, LEAST_SUMMED);
  BARRIER;
  number_tiles(&scan, spans, low, high, tile_rows);
}

// `length` counts the Sums of one buffer.
KERNEL(THREADS) clear_summed(GLOBAL const Node* nodes, i64 first, GLOBAL Sum* buffers, i64 length) {
  Node node = nodes[first + GROUP / tiles_in(length)];
  Sum zero = {0, 0};
  FOR_TILE(i, GROUP % tiles_in(length), is_summed(node) ? length : 0)
    buffers[node.buffer * length + i] = zero;
}

// One group's share of a launch.
typedef struct {
  i64 start, stop;
  GLOBAL const Pair* pairs;
  double grad_scale, hess_scale;
  GLOBAL i64* out;
} Share;

// The arguments that all kinds of page have. `pairs` is (planes, n_rows).
#define SOURCE                                                                            \
  GLOBAL const Node* nodes, i64 first_node, GLOBAL const Span* spans, i64 n_spans,        \
  GLOBAL const u32* rows, GLOBAL const Pair* pairs, i64 n_rows, i64 page_start,           \
  GLOBAL const i64* planes, GLOBAL const double* scales, GLOBAL i64* buffers,             \
  i64 n_outputs, i64 n_slots
#define SHARE_OF(task)                                                                    \
  share_of(task, nodes, first_node, spans, n_spans, rows, pairs, n_rows, page_start, planes, \
           scales, buffers, n_outputs, n_slots)

FUNCTION Share share_of(i64 task, SOURCE) {
  i64 tile = task / n_outputs, output = task % n_outputs;
  i64 index = span_of_tile(spans, n_spans, tile);
  Run run = run_of_tile(spans[index], tile);
  Node node = nodes[first_node + index];
  Share share;
  share.start = run.start, share.stop = run.stop;
  share.pairs = pairs + (planes[node.tree] + output) * n_rows + page_start;
  share.grad_scale = scales[2 * (node.tree * n_outputs + output)];
  share.hess_scale = scales[2 * (node.tree * n_outputs + output) + 1];
  share.out = buffers + 2 * (MOST(node.buffer, 0) * n_outputs + output) * n_slots;
  return share;
}

FUNCTION Sum fixed_pair(Share share, u32 row) {
  Pair pair = share.pairs[row];
  Sum fixed = {(i64)(pair.grad * share.grad_scale), (i64)(pair.hess * share.hess_scale)};
  return fixed;
}

// Copy a page's codes into rows of `row_length` codes, a multiple of BLOCK, padded with zeros.
KERNEL(THREADS) lay_out_rows(
    GLOBAL const u8* by_column, i64 code_width, i64 n_rows, i64 n_features, GLOBAL u8* by_row,
    i64 row_length) {
  i64 n_blocks = row_length / BLOCK, row = GROUP / n_blocks * THREADS + THREAD;
  i64 first = GROUP % n_blocks * BLOCK, per_word = 4 / code_width;
  GLOBAL u32* out = (GLOBAL u32*)(by_row + (row * row_length + first) * code_width);
  for (i64 word = 0; word < (row < n_rows ? BLOCK / per_word : 0); word++) {
    u32 codes = 0;
    for (i64 i = 0, feature = first + word * per_word; i < per_word; i++, feature++)
      if (feature < n_features)
        codes |= code_at(by_column, code_width, feature * n_rows + row) << (8 * code_width * i);
    out[word] = codes;
  }
}

// Dense features of up to NARROW_CODES codes, BLOCK at a time.
//
// Local memory is in 32 banks, and threads that meet in one must take turns. So each bank holds only
// the gradients, or only the hessians, of one feature: the words are (low and high, codes, 2, BLOCK).
// A thread takes a row, and visits its features in an order in which no neighbour meets it.

#define PLANE (NARROW_CODES * 2 * BLOCK)
typedef struct __attribute__((aligned(BLOCK))) { u32 words[BLOCK / 4]; } Chunk;

// `width` is a constant, 1 or 2, so that all the loops unroll and the codes stay in registers.
FUNCTION void add_narrow_rows(
    LOCAL u32* sums, Share share, GLOBAL const u32* rows, GLOBAL const u8* codes, i64 row_bytes,
    const int width) {
  const int per_word = 4 / width, n_words = BLOCK / per_word;
  int lane = THREAD % (2 * BLOCK);
  i64 i = share.start + THREAD;
  for (u32 next = i < share.stop ? rows[i] : 0; i < share.stop; i += SUM_THREADS) {
    u32 row = next, words[BLOCK / 2];
    next = i + SUM_THREADS < share.stop ? rows[i + SUM_THREADS] : 0;
    UNROLL for (int part = 0; part < width; part++) {
      Chunk chunk = ((GLOBAL const Chunk*)(codes + row * row_bytes))[part];
      UNROLL for (int word = 0; word < BLOCK / 4; word++)
        words[part * (BLOCK / 4) + word] = chunk.words[word];
    }
    Sum pair = fixed_pair(share, row);
    u64 one = lane < BLOCK ? pair.grad : pair.hess, other = lane < BLOCK ? pair.hess : pair.grad;
    // Step k takes the feature k ^ lane. Swapping the words first keeps their indices constant.
    UNROLL for (int gap = 1; gap < n_words; gap *= 2) {
      UNROLL for (int word = 0; word < n_words; word++) {
        if (word & gap) continue;
        u32 low = words[word], high = words[word | gap];
        bool swaps = lane / per_word & gap;
        words[word] = swaps ? high : low, words[word | gap] = swaps ? low : high;
      }
    }
    UNROLL for (int k = 0; k < BLOCK; k++) {
      u32 code = words[k / per_word] >> (8 * width * ((k ^ lane) & (per_word - 1)));
      code = width == 1 ? code & 0xFF : LEAST(code & 0xFFFF, (u32)NARROW_CODES - 1);
      u32 at = (code * (2 * BLOCK) + lane) ^ k;
      u32 one_before = ATOMIC_ADD32(sums + at, (u32)one);
      u32 other_before = ATOMIC_ADD32(sums + (at ^ BLOCK), (u32)other);
      ATOMIC_ADD32(sums + PLANE + at, (u32)((one + one_before) >> 32));
      ATOMIC_ADD32(sums + PLANE + (at ^ BLOCK), (u32)((other + other_before) >> 32));
    }
  }
}

// The blocks of a tile are neighbouring groups, so they find its rows in the cache. Wider features
// and the padding are summed with the others, and then left out.
KERNEL(SUM_THREADS) sum_narrow(
    SOURCE, GLOBAL const u8* by_row, i64 code_width, i64 row_length, GLOBAL const i64* slot_offsets,
    i64 n_features, GLOBAL const i64* block_starts, i64 n_blocks) {
  LARGE_SHARED(sums, 2 * PLANE);
  Share share = SHARE_OF(GROUP / n_blocks);
  i64 first = block_starts[GROUP % n_blocks];
  int n_words = share.start < share.stop ? PLANE : 0;
  for (int at = THREAD; at < 2 * n_words; at += SUM_THREADS) sums[at] = 0;
  BARRIER;
  if (code_width == 1) add_narrow_rows(sums, share, rows, by_row + first, row_length, 1);
  else add_narrow_rows(sums, share, rows, by_row + 2 * first, 2 * row_length, 2);
  BARRIER;
  // Four neighbours flush 32 bytes in a row: both halves of two codes.
  int part = THREAD & 1, column = THREAD / 4 % BLOCK;
  i64 feature = LEAST(first + column, n_features), first_slot = slot_offsets[feature];
  i64 n_codes = feature < n_features ? slot_offsets[feature + 1] - first_slot : 0, total = 0;
  int n_visited = n_words ? (int)LEAST(n_codes, (i64)NARROW_CODES) : 0;
  for (int code = THREAD / (4 * BLOCK) * 2 + (THREAD >> 1 & 1); code < n_visited;
       code += SUM_THREADS / (2 * BLOCK)) {
    int at = (2 * code + part) * BLOCK + column;
    i64 sum = from_words(sums[at], sums[PLANE + at]);
    total += sum;
    if (sum && n_codes <= NARROW_CODES) ATOMIC_ADD64(share.out + 2 * (first_slot + code) + part, sum);
  }
  if (total && column == 0 && GROUP % n_blocks == 0)
    ATOMIC_ADD64(share.out + 2 * (n_slots - 1) + part, total);
}

// Wider features, and sparse ones. Where the slots do not fit in local memory, or outnumber the
// cells, they are added to the buffer directly.

// The four words of each slot lie in four planes, so that neighbouring slots are in other banks.
typedef struct { u32 words[4][LOCAL_SLOTS + 1]; } Partial;
#define TOTAL LOCAL_SLOTS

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
  if (THREAD == 0) add_global(out, n_slots - 1, partial_sum(partial, TOTAL));
}

FUNCTION int slots_to_keep_local(i64 n_slots, i64 n_cells) {
  return n_slots <= LOCAL_SLOTS && n_slots < 2 * n_cells ? (int)n_slots : 0;
}

// `blocks` is (n_blocks, 2), each one's first feature and its count of features.
KERNEL(THREADS) sum_wide(
    SOURCE, GLOBAL const u8* by_row, i64 code_width, i64 row_length, GLOBAL const i64* slot_offsets,
    GLOBAL const i64* blocks, i64 n_blocks, i64 sums_total) {
  SHARED Partial partial;
  Share share = SHARE_OF(GROUP / n_blocks);
  i64 first = blocks[2 * (GROUP % n_blocks)];
  int width = (int)blocks[2 * (GROUP % n_blocks) + 1];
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
    GLOBAL const u8* codes = by_row + (row * row_length + first) * code_width;
    for (int done = 0; done < width; done++, at = at + 1 == width ? 0 : at + 1) {
      i64 slot = offsets[at] + code_at(codes, code_width, at);
      if (n_local) add_local(&partial, (int)(slot - first_slot), pair);
      else add_global(share.out, slot, pair);
    }
  }
  if (sums_total && GROUP % n_blocks == 0) add_local(&partial, TOTAL, total);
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

// Give each pair's heir its own histogram. `length` counts the Sums of one buffer.
KERNEL(THREADS) subtract(NODES, GLOBAL Sum* buffers, i64 length) {
  i64 left = GROUP / tiles_in(length) * 2, summed = left + nodes[first + left].inherits;
  Node heir = nodes[first + (summed ^ 1)];
  if (!heir.inherits) return;
  bool trades = TRADES(summed);
  GLOBAL Sum* own = buffers + heir.buffer * length;
  GLOBAL Sum* siblings = buffers + nodes[first + summed].buffer * length;
  FOR_TILE(i, GROUP % tiles_in(length), length) {
    Sum part = siblings[i], rest = {own[i].grad - part.grad, own[i].hess - part.hess};
    own[i] = trades ? part : rest;
    if (trades) siblings[i] = rest;
  }
}

// `jobs` is (target, source) pairs, which count buffers of `length` Sums.
KERNEL(THREADS) copy_histograms(
    GLOBAL Sum* targets, GLOBAL const Sum* sources, GLOBAL const i64* jobs, i64 length) {
  GLOBAL const i64* job = jobs + 2 * (GROUP / tiles_in(length));
  FOR_TILE(i, GROUP % tiles_in(length), length)
    targets[job[0] * length + i] = sources[job[1] * length + i];
}
