/* Adam with PyTorch's defaults, for CPUs and GPUs alike. */
#ifndef MLP_ADAM_H
#define MLP_ADAM_H

#include <math.h>
#include <stdint.h>

#ifdef __CUDACC__
#define ADAM_FUNCTION static __device__ __forceinline__
#else
#define ADAM_FUNCTION static inline __attribute__((always_inline))
#endif

#define ADAM_DECAY1 0.1F   /* 1 - beta1 */
#define ADAM_DECAY2 0.001F /* 1 - beta2 */
#define ADAM_EPSILON 1e-8F

/* The learning rate is initial / (1 + decay * earlier updates). It does not depend on the length of
 * the run, which can therefore be raised later. */
struct schedule {
    float initial, decay;
};

/* One update's factors, which correct for the averages' start at 0. */
struct adam {
    float rate;
    float unbias;
};

ADAM_FUNCTION struct adam adam_at(struct schedule schedule, int64_t number)
{
    float rate = schedule.initial / (1 + schedule.decay * (float)(number - 1));
    struct adam adam = {rate / -expm1f((float)number * log1pf(-ADAM_DECAY1)),
                        1 / sqrtf(-expm1f((float)number * log1pf(-ADAM_DECAY2)))};
    return adam;
}

ADAM_FUNCTION void adam_step(struct adam adam, float gradient, float *weight, float *mean,
                             float *square)
{
    *mean += ADAM_DECAY1 * (gradient - *mean);
    *square += ADAM_DECAY2 * (gradient * gradient - *square);
    *weight -= adam.rate * *mean / (sqrtf(*square) * adam.unbias + ADAM_EPSILON);
}

#endif
