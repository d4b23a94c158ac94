"""What every layer uses: errors, parameters, kernels, threads, fixed point and atomic writes."""
