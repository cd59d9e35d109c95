#include "fixture.h"

int main(void) {
  // A callback that never comes ends the run, and does not hang it.
  alarm(600);
  test_errors();
  test_blocks();
  test_completions();
  test_containers();
  puts("ok");
  return 0;
}

void fail(const char *file, int line, const char *condition) {
  fprintf(stderr, "%s:%d: failed: %s\nlast error: %s\n", file, line, condition,
          spillring_last_error());
  abort();
}

spillring_runtime *new_runtime(void) {
  spillring_runtime_options options = {.struct_size = sizeof options,
                                       .memory_limit_bytes = LIMIT_BYTES};
  spillring_runtime *runtime;
  OK(spillring_runtime_new(&options, &runtime));
  return runtime;
}

spillring_pool *admit(spillring_runtime *runtime, size_t minimum_bytes) {
  spillring_share share = {
      .struct_size = sizeof share, .name = "test", .minimum_bytes = minimum_bytes};
  spillring_pool *pool;
  OK(spillring_runtime_admit(runtime, &share, 1, &pool, NULL));
  return pool;
}

spillring_stats stats_of(spillring_runtime *runtime) {
  spillring_stats stats = {.struct_size = sizeof stats};
  OK(spillring_runtime_stats(runtime, &stats));
  return stats;
}

static uint8_t next_byte(uint64_t *state) {
  *state = *state * 6364136223846793005u + 1442695040888963407u;
  return *state >> 56;
}

void fill(void *data, size_t size, uint64_t seed) {
  for (size_t i = 0; i < size; i++) ((uint8_t *)data)[i] = next_byte(&seed);
}

bool is_filled(const void *data, size_t size, uint64_t seed) {
  for (size_t i = 0; i < size; i++) {
    if (((const uint8_t *)data)[i] != next_byte(&seed)) return false;
  }
  return true;
}

void make_blocks(spillring_pool *pool, spillring_block **blocks) {
  for (int i = 0; i < BLOCKS; i++) {
    spillring_pin *pin;
    OK(spillring_pool_allocate(pool, BLOCK_BYTES, &pin, NULL));
    fill(spillring_pin_data(pin), spillring_pin_size(pin), i);
    OK(spillring_pin_into_block(pin, &blocks[i]));
  }
}

void free_blocks(spillring_block **blocks) {
  for (int i = 0; i < BLOCKS; i++) spillring_block_free(blocks[i]);
}

static void wake(void *context, spillring_status status, const char *message) {
  waiter *waiter = context;
  waiter->status = status;
  snprintf(waiter->message, sizeof waiter->message, "%s", message);
  sem_post(&waiter->called);
}

void waiter_init(waiter *waiter) {
  waiter->pending_calls = 0;
  CHECK(sem_init(&waiter->called, 0, 0) == 0);
  OK(spillring_completion_new(wake, waiter, &waiter->completion));
}

spillring_status finish(waiter *waiter, spillring_status status) {
  if (status != SPILLRING_STATUS_PENDING) return status;
  waiter->pending_calls++;
  CHECK(sem_wait(&waiter->called) == 0);
  return waiter->status;
}

void waiter_free(waiter *waiter) {
  CHECK(sem_trywait(&waiter->called) != 0);
  spillring_completion_free(waiter->completion);
  sem_destroy(&waiter->called);
}
