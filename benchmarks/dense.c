/* Wing-rock trials under LACKI, reading every earlier sample at every step: the best that the
   dense algorithm can do on a CPU. GCC's vector types compile to AVX-512, AVX2 or NEON. */
#include <math.h>
#include <stdlib.h>

#if defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX__)
#define LANES 8
#else
#define LANES 4
#endif

typedef float Floats __attribute__((vector_size(4 * LANES)));

/* With -ffinite-math-only these need no branch. */
#define LANEWISE(name, expression)                \
  static inline Floats name(Floats a, Floats b) { \
    Floats result;                                \
    _Pragma("omp simd") for (int i = 0; i < LANES; i++) result[i] = (expression); \
    return result;                                \
  }
LANEWISE(least, a[i] < b[i] ? a[i] : b[i])
LANEWISE(most, a[i] > b[i] ? a[i] : b[i])
LANEWISE(gap, fabsf(a[i] - b[i]))

static inline Floats all(float value) { return value - (Floats){0}; }

static inline float top(Floats a) {
  float result = -1e30f;
#pragma omp simd reduction(max : result)
  for (int i = 0; i < LANES; i++) result = a[i] > result ? a[i] : result;
  return result;
}

static inline Floats distance(Floats angles, Floats rates, const float *x) {
  return most(gap(angles, all(x[0])), gap(rates, all(x[1])));
}

static void fly(int steps, const float *x0, float scale, const float *command, const float *noise,
                float *errors) {
  const float dt = 0.005f, slack = 1e-6f;
  const size_t room = steps / LANES + 1;
  Floats *angles = aligned_alloc(sizeof(Floats), 3 * room * sizeof(Floats));
  Floats *rates = angles + room, *labels = rates + room;
  float x[2] = {x0[0], x0[1]}, aim[2] = {x0[0], x0[1]}, constant = 0, tracking = 0, missed = 0;

  for (int k = 0; k < steps; k++) {
    const float damping = 0.6918f - 0.6245f * fabsf(x[0]) + 0.0095f * fabsf(x[1]);
    const float label = scale * (0.8f + (0.2314f + 0.0214f * x[0] * x[0]) * x[0] + damping * x[1]);
    const int groups = (k + LANES - 1) / LANES;

    Floats ceilings = all(1e30f), floors = all(-1e30f);
    for (int g = 0; g < groups; g++) {
      const Floats d = distance(angles[g], rates[g], x);
      ceilings = least(ceilings, labels[g] + constant * d);
      floors = most(floors, labels[g] - constant * d);
    }
    const float upper = -top(-ceilings), lower = top(floors), estimate = (upper + lower) / 2;

    if (label > upper + slack || label < lower - slack) {
      Floats slopes = all(constant);
      for (int g = 0; g < groups; g++)
        slopes = most(slopes, (gap(labels[g], all(label)) - slack) /
                                  most(distance(angles[g], rates[g], x), all(1e-20f)));
      constant = top(slopes);
    }

    /* A group starts as copies of its first sample, so that it needs no mask. */
    const int g = k / LANES, lane = k % LANES;
    if (lane == 0) angles[g] = all(x[0]), rates[g] = all(x[1]), labels[g] = all(label);
    angles[g][lane] = x[0], rates[g][lane] = x[1], labels[g][lane] = label;

    const float lead = 9 * (command[k] - aim[0]) - 3 * aim[1];
    const float u = lead + (aim[0] - x[0]) + (aim[1] - x[1]) - estimate;
    tracking += fabsf(aim[0] - x[0]), missed += fabsf(estimate - label);
    x[0] += dt * x[1] + noise[2 * k], x[1] += dt * (u + label) + noise[2 * k + 1];
    aim[0] += dt * aim[1], aim[1] += dt * lead;
  }
  errors[0] = dt * tracking, errors[1] = dt * missed;
  free(angles);
}

void study(int trials, int steps, const float *x0, const float *scale, const float *command,
           const float *noise, float *errors) {
#pragma omp parallel for schedule(dynamic)
  for (long i = 0; i < trials; i++)
    fly(steps, x0 + 2 * i, scale[i], command, noise + 2 * i * steps, errors + 2 * i);
}
