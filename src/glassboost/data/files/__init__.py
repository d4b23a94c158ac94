"""Read CSV, Excel, Parquet and LIBSVM files: find the table, and infer each column's type."""
