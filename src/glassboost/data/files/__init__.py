"""People's files, read into matrices: where the table is, and what each column means."""
