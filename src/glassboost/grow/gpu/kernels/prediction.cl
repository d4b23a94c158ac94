// Send rows down the flat forest of `model/forest.py`. A thread takes one row through all trees,
// so its leaves are added in the trees' order, as on the CPU.

typedef struct __attribute__((aligned(16))) {
  u32 column, first_child;
  float orientation, bound;
} FlatNode;

typedef struct { u32 first_byte, n_codes; } CodeSet;

typedef struct {
  u32 root, n_nodes;
  int depth, output, width, has_categories;
  i64 first_value;
} FlatTree;

// A run of a forest's trees. The arrays start at the first tree's nodes and values, and `bits` at
// the forest's byte `first_byte`. `outcomes` has the leaves' float values, or else their int ids.
#define TREES \
  GLOBAL const FlatTree* trees, GLOBAL const FlatNode* nodes, GLOBAL const CodeSet* code_sets, \
  GLOBAL const u8* bits, GLOBAL const int* outcomes, i64 n_trees, i64 first_byte
#define THE_TREES trees, nodes, code_sets, bits, outcomes, n_trees, first_byte

// Where a thread finds its row. Dense rows have no `indices`, and sparse ones the entries
// `start:stop`. An absent entry is missing, but is 0 in the runs of columns that `zero_edges` bound.
typedef struct {
  GLOBAL const float* cells;
  GLOBAL const u32 *indices, *zero_edges;
  i64 start, stop, n_edges;
} RowCells;

FUNCTION float feature_value(RowCells row, u32 column) {
  if (!row.indices) return row.cells[row.start + column];
  i64 entry = first_from(row.indices, row.start, row.stop, column);
  if (entry < row.stop && row.indices[entry] == column) return row.cells[entry];
  int is_zero = first_from(row.zero_edges, 0, row.n_edges, (i64)column + 1) & 1;
  return is_zero ? 0.0f : FLOAT_OF_BITS(0x7FC00000);
}

// The row's cells are in `staged` if `is_staged`. Its leaves' ids go to `leaves` (n_trees,) or, if
// that is null, their values are added to `margin` (n_outputs,).
FUNCTION void walk_row(
    TREES, RowCells row, int is_staged, LOCAL const float* staged, GLOBAL float* margin,
    GLOBAL int* leaves) {
  u32 first_node = trees[0].root;
  i64 first_value = trees[0].first_value;
  int output = 0;  // Its margin is `sum`, which is stored only when a tree has another output.
  float sum = leaves ? 0.0f : margin[0];
  for (i64 index = 0; index < n_trees; index++) {
    FlatTree tree = trees[index];
    u32 place = tree.root;
    for (FlatNode node; (node = nodes[place - first_node]).first_child != place;) {
      float value = is_staged ? staged[node.column] : feature_value(row, node.column);
      u32 is_second = value * node.orientation >= node.bound;
      if (tree.has_categories && node.bound != node.bound && value == value) {
        CodeSet set = code_sets[place - first_node];
        u32 code = value >= 0 && value < (float)set.n_codes ? (u32)value : set.n_codes;
        if (set.n_codes) is_second = bits[set.first_byte - first_byte + (code >> 3)] >> (code & 7) & 1;
      }
      place = node.first_child + is_second;
    }
    if (leaves) {
      leaves[index] = outcomes[place - first_node];
      continue;
    }
    i64 first = tree.first_value - first_value + (i64)(place - tree.root) * tree.width;
    for (int i = 0; i < tree.width; i++) {
      if (output != tree.output + i) {
        margin[output] = sum;
        output = tree.output + i;
        sum = margin[output];
      }
      sum += FLOAT_OF_BITS(outcomes[first + i]);
    }
  }
  if (!leaves) margin[output] = sum;
}

// Both kernels walk `n_rows` rows of `cells` from `first_row` on. The results go to the rows from
// `first_result` on, of `leaves` (rows, n_trees) or, if that is null, `margin` (rows, n_outputs).
#define RESULTS GLOBAL float* margin, GLOBAL int* leaves, i64 n_outputs, i64 first_result
#define RESULTS_OF(row) \
  leaves ? margin : margin + (first_result + (row)) * n_outputs, \
  leaves ? leaves + (first_result + (row)) * n_trees : leaves

// Dense `cells` are (rows, n_columns). Sparse ones are CSR, with `indptr` and `indices`.
KERNEL(THREADS) walk_trees(
    TREES, RESULTS, i64 first_row, i64 n_rows, GLOBAL const float* cells, i64 n_columns,
    GLOBAL const i64* indptr, GLOBAL const u32* indices, GLOBAL const u32* zero_edges, i64 n_edges) {
  i64 own = GROUP * THREADS + THREAD, row = first_row + own;
  if (own >= n_rows) return;
  RowCells place = {cells, indices, zero_edges, row * n_columns, 0, n_edges};
  if (indptr) place.start = indptr[row], place.stop = indptr[row + 1];
  walk_row(THE_TREES, place, 0, 0, RESULTS_OF(own));
}

// For dense rows of at most STAGED_COLUMNS. The group reads them from end to end into local memory,
// where the threads' scattered reads cost little. An odd stride spreads a column over the banks.
KERNEL(THREADS) walk_trees_staged(
    TREES, RESULTS, i64 first_row, i64 n_rows, GLOBAL const float* cells, i64 n_columns) {
  SHARED float staged[THREADS * STAGED_COLUMNS];
  i64 first = GROUP * THREADS;
  u32 width = (u32)n_columns, stride = width | 1, n_own = (u32)LEAST(n_rows - first, THREADS);
  GLOBAL const float* source = cells + (first_row + first) * n_columns;
  for (u32 i = THREAD; i < n_own * width; i += THREADS)
    staged[i / width * stride + i % width] = source[i];
  BARRIER;
  RowCells unused = {0, 0, 0, 0, 0, 0};
  if (THREAD < n_own)
    walk_row(THE_TREES, unused, 1, staged + THREAD * stride, RESULTS_OF(first + THREAD));
}
