// What a compiler would like to fuse, approximate or flush. Each array is (3, THREADS).
KERNEL(THREADS) try_arithmetic(
    GLOBAL const float* floats, GLOBAL const double* doubles, GLOBAL float* from_floats,
    GLOBAL double* from_doubles) {
  int a = THREAD, b = a + THREADS, c = b + THREADS;
  from_floats[a] = floats[a] * floats[b] - floats[c];
  from_floats[b] = floats[a] / floats[b];
  from_floats[c] = ROOT32(floats[a]);
  from_doubles[a] = doubles[a] * doubles[b] - doubles[c];
  from_doubles[b] = doubles[a] / doubles[b];
  from_doubles[c] = sqrt(doubles[a]);
}
