// What the C tests share: assertions, a small runtime, and a completion that can be waited for.

#ifndef FIXTURE_H
#define FIXTURE_H

#define _POSIX_C_SOURCE 200809L

#include <spillring.h>

#include <semaphore.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define KIB ((size_t)1024)
#define MIB (1024 * KIB)
#define LIMIT_BYTES (8 * MIB)
#define BLOCK_BYTES (256 * KIB)
// This many blocks are four times the limit.
#define BLOCKS 128

#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))
#define OK(call) CHECK((call) == SPILLRING_STATUS_OK)
#define FAILS(call, status, words) \
  CHECK((call) == SPILLRING_STATUS_##status && strstr(spillring_last_error(), words))
#define RUN(test) (printf("test %s\n", #test), fflush(stdout), test())

_Noreturn void fail(const char *file, int line, const char *condition);

spillring_runtime *new_runtime(void);
spillring_pool *admit(spillring_runtime *runtime, size_t minimum_bytes);
spillring_stats stats_of(spillring_runtime *runtime);

// Bytes that do not compress, and that depend on the seed.
void fill(void *data, size_t size, uint64_t seed);
bool is_filled(const void *data, size_t size, uint64_t seed);
// Makes BLOCKS blocks, each filled with its index as the seed.
void make_blocks(spillring_pool *pool, spillring_block **blocks);
void free_blocks(spillring_block **blocks);

typedef struct {
  spillring_completion *completion;
  sem_t called;
  spillring_status status;
  char message[256];
  int pending_calls;
} waiter;

void waiter_init(waiter *waiter);
// The final status of a call that was given the waiter's completion, and that returned `status`.
spillring_status finish(waiter *waiter, spillring_status status);
// Also checks that no callback ran which `finish` did not expect.
void waiter_free(waiter *waiter);

void test_blocks(void);
void test_completions(void);
void test_containers(void);
void test_errors(void);

#endif
