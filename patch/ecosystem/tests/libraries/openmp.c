/* An OpenMP program, for c_code.rs. */

#include <omp.h>

/* The sum of 1 to `last`, or -1 if fewer than four threads worked on it. */
long sum_to(long last) {
  long sum = 0;
  int threads = 0;
#pragma omp parallel num_threads(4)
  {
#pragma omp critical
    threads++;
#pragma omp for reduction(+ : sum)
    for (long number = 1; number <= last; number++) sum += number;
  }
  return threads == 4 ? sum : -1;
}
