"""What training on Dask and on Spark share. The engines schedule the workers and hold the rows."""
