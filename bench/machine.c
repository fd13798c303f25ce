/* Measures this machine's limits on all of OpenMP's threads, as the best of several trials.
 *     machine          prints the f32 multiply-add peak, in operations a second
 *     machine BYTES    prints the bytes a second at which that much memory can be read, or copied, again and again
 *     machine BYTES r  the same for reading alone. A copy counts what it reads and what it writes. */
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#if defined(__AVX512F__)
enum { VECTOR_BYTES = 64, CHAINS = 24 };
#elif defined(__AVX__)
enum { VECTOR_BYTES = 32, CHAINS = 12 };
#else
enum { VECTOR_BYTES = 16, CHAINS = 14 };
#endif
enum { TRIALS = 7, STREAMS = 4, MULTIPLY_ROUNDS = 10000000, BYTES_IN_A_TRIAL = 1 << 28 };

typedef float Vector __attribute__((vector_size(VECTOR_BYTES)));
typedef int Words __attribute__((vector_size(VECTOR_BYTES)));

/* One thread's share of a trial. Returns the work done. */
typedef double Trial(Words *memory, size_t count);

static double multiply_add(Words *memory, size_t count) {
    Vector sums[CHAINS], factor = (Vector)memory[count - 1] + 0.5F;
    for (int chain = 0; chain < CHAINS; chain++)
        sums[chain] = factor + (float)chain;
    for (int round = 0; round < MULTIPLY_ROUNDS; round++) {
#pragma GCC unroll 32
        for (int chain = 0; chain < CHAINS; chain++)
            sums[chain] = sums[chain] * factor + factor;
    }
    for (int chain = 0; chain < CHAINS; chain++)
        memory[0] ^= (Words)sums[chain];
    return 2.0 * MULTIPLY_ROUNDS * CHAINS * sizeof(Vector) / sizeof(float);
}

static double read_memory(Words *memory, size_t count) {
    size_t rounds = 1 + BYTES_IN_A_TRIAL / (count * sizeof(Words)), length = count / STREAMS;
    for (size_t round = 0; round < rounds; round++) {
        Words seen = {0};
        for (size_t n = 0; n < length; n++)
            seen ^= (memory[n] ^ memory[length + n]) ^ (memory[2 * length + n] ^ memory[3 * length + n]);
        memory[round % count] = seen;
    }
    return (double)(rounds * count * sizeof(Words));
}

static double copy_memory(Words *memory, size_t count) {
    size_t rounds = 1 + BYTES_IN_A_TRIAL / (count * sizeof(Words));
    for (size_t round = 0; round < rounds; round++) {
        memcpy(memory + count / 2, memory, count / 2 * sizeof(Words));
        memory[0] = memory[count - 1] + 1;
    }
    return (double)(rounds * count * sizeof(Words));
}

static double best_rate(Trial *trial, size_t bytes) {
    size_t count = (bytes / (size_t)omp_get_max_threads() / sizeof(Words) / STREAMS + 1) * STREAMS;
    Words *memory = aligned_alloc(sizeof(Words), (size_t)omp_get_max_threads() * count * sizeof(Words));
    double best = 0;
#pragma omp parallel
    memset(memory + (size_t)omp_get_thread_num() * count, 0, count * sizeof(Words));
    for (int n = 0; n < TRIALS; n++) {
        double start = omp_get_wtime(), work = 0;
#pragma omp parallel reduction(+ : work)
        work += trial(memory + (size_t)omp_get_thread_num() * count, count);
        double rate = work / (omp_get_wtime() - start);
        best = rate > best ? rate : best;
    }
    free(memory);
    return best;
}

int main(int argument_count, char **arguments) {
    if (argument_count < 2) {
        printf("%g\n", best_rate(multiply_add, 0));
        return 0;
    }
    size_t bytes = strtoull(arguments[1], NULL, 10);
    double reading = best_rate(read_memory, bytes), copying = argument_count > 2 ? 0 : best_rate(copy_memory, bytes);
    printf("%g\n", reading > copying ? reading : copying);
    return 0;
}
