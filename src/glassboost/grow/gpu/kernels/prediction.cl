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

// Dense `cells` are (n_rows, n_columns). Sparse ones are CSR with `indptr` and `indices`, and
// `columns` gives the column of each number that a node names, and `absent` the value of an absent
// entry there.
// The arrays of nodes and of values start at those of the first of `trees`.
// The leaves' ids go to `leaves` (n_rows, n_trees) or, if that is null, their values to `margin`.
KERNEL(THREADS) walk_trees(
    GLOBAL const float* cells, GLOBAL const i64* indptr, GLOBAL const u32* indices,
    i64 n_rows, i64 n_columns, GLOBAL const i64* columns, GLOBAL const float* absent,
    GLOBAL const FlatTree* trees, i64 n_trees, GLOBAL const FlatNode* nodes,
    GLOBAL const CodeSet* code_sets, GLOBAL const u8* bits, GLOBAL const float* values,
    GLOBAL const int* ids, GLOBAL float* margin, i64 n_outputs, GLOBAL int* leaves) {
  i64 row = GROUP * THREADS + THREAD;
  if (row >= n_rows) return;
  u32 first_node = trees[0].root;
  for (i64 index = 0; index < n_trees; index++) {
    FlatTree tree = trees[index];
    u32 place = tree.root;
    for (FlatNode node; (node = nodes[place - first_node]).first_child != place;) {
      float value;
      if (indptr) {
        i64 column = columns[node.column], end = indptr[row + 1];
        i64 cell = first_from(indices, indptr[row], end, column);
        value = cell < end && indices[cell] == column ? cells[cell] : absent[node.column];
      } else {
        value = cells[row * n_columns + node.column];
      }
      u32 is_second = value * node.orientation >= node.bound;
      if (tree.has_categories && value == value) {
        CodeSet set = code_sets[place - first_node];
        u32 code = value >= 0 && value < (float)set.n_codes ? (u32)value : set.n_codes;
        is_second += bits[set.first_byte + (code >> 3)] >> (code & 7) & 1;
      }
      place = node.first_child + is_second;
    }
    if (leaves) {
      leaves[row * n_trees + index] = ids[place - first_node];
      continue;
    }
    i64 first = tree.first_value - trees[0].first_value + (i64)(place - tree.root) * tree.width;
    for (int i = 0; i < tree.width; i++)
      margin[row * n_outputs + tree.output + i] += values[first + i];
  }
}
