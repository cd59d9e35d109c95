// Blocks, pins, reservations and statistics, through the calls that block.

#include "fixture.h"

#include <pthread.h>

static void *read_all(void *context) {
  spillring_block **blocks = context;
  for (int i = 0; i < BLOCKS; i++) {
    if (i + 2 < BLOCKS) spillring_block_prefetch(blocks[i + 2]);
    spillring_pin *pin;
    OK(spillring_block_pin(blocks[i], SPILLRING_READ, &pin, NULL));
    CHECK(spillring_pin_size(pin) == BLOCK_BYTES);
    CHECK(is_filled(spillring_pin_data(pin), BLOCK_BYTES, i));
    spillring_pin_free(pin);
  }
  return NULL;
}

static void blocks_come_back_from_disk_on_several_threads(void) {
  spillring_runtime *runtime = new_runtime();
  spillring_pool *pool = admit(runtime, 3 * BLOCK_BYTES);
  spillring_block *blocks[BLOCKS];
  make_blocks(pool, blocks);
  OK(spillring_block_hint(blocks[0], SPILLRING_NEED_SOON));
  OK(spillring_block_hint(blocks[BLOCKS - 1], SPILLRING_NEED_LATER));

  pthread_t threads[3];
  for (int i = 0; i < 3; i++) CHECK(pthread_create(&threads[i], NULL, read_all, blocks) == 0);
  for (int i = 0; i < 3; i++) CHECK(pthread_join(threads[i], NULL) == 0);

  spillring_stats stats = stats_of(runtime);
  CHECK(stats.blocks == BLOCKS && stats.pools == 1);
  CHECK(stats.limit_bytes == LIMIT_BYTES && stats.peak_bytes <= LIMIT_BYTES);
  CHECK(stats.bytes_written >= BLOCKS * BLOCK_BYTES - LIMIT_BYTES);
  CHECK(stats.bytes_read >= BLOCKS * BLOCK_BYTES - LIMIT_BYTES);
  free_blocks(blocks);
  spillring_pool_free(pool);
  spillring_runtime_free(runtime);
}

static void a_write_pin_is_exclusive_and_its_change_survives_eviction(void) {
  spillring_runtime *runtime = new_runtime();
  spillring_pool *pool = admit(runtime, MIB);
  spillring_pin *pin, *second = NULL;
  spillring_block *block;
  OK(spillring_pool_allocate(pool, BLOCK_BYTES, &pin, NULL));
  OK(spillring_pin_into_block(pin, &block));

  OK(spillring_block_pin(block, SPILLRING_WRITE, &pin, NULL));
  FAILS(spillring_block_pin(block, SPILLRING_READ, &second, NULL), PINNED, "pinned");
  CHECK(second == NULL);
  fill(spillring_pin_data(pin), BLOCK_BYTES, 7);
  spillring_pin_free(pin);

  size_t freed_bytes = 0;
  OK(spillring_runtime_reclaim(runtime, LIMIT_BYTES, &freed_bytes, NULL));
  CHECK(freed_bytes >= BLOCK_BYTES);
  OK(spillring_block_pin(block, SPILLRING_READ, &pin, NULL));
  CHECK(stats_of(runtime).bytes_read >= BLOCK_BYTES);

  // Handles may be freed in any order.
  spillring_runtime_free(runtime);
  spillring_pool_free(pool);
  spillring_block_free(block);
  CHECK(is_filled(spillring_pin_data(pin), BLOCK_BYTES, 7));
  spillring_pin_free(pin);
}

static void a_reservation_evicts_blocks_and_keeps_to_the_limit(void) {
  spillring_runtime *runtime = new_runtime();
  spillring_pool *pool = admit(runtime, MIB);
  spillring_block *blocks[BLOCKS];
  make_blocks(pool, blocks);

  spillring_reservation *reservation;
  OK(spillring_reservation_new(pool, &reservation));
  OK(spillring_reservation_resize(reservation, 5 * MIB, NULL));
  FAILS(spillring_reservation_resize(reservation, 2 * LIMIT_BYTES, NULL), OUT_OF_MEMORY, "test");
  spillring_stats stats = stats_of(runtime);
  CHECK(stats.reserved_bytes == 5 * MIB && stats.peak_bytes <= LIMIT_BYTES);

  OK(spillring_reservation_force_resize(reservation, 2 * LIMIT_BYTES));
  CHECK(stats_of(runtime).reserved_bytes == 2 * LIMIT_BYTES);
  spillring_reservation_free(reservation);
  CHECK(stats_of(runtime).reserved_bytes == 0);

  OK(spillring_runtime_set_limit(runtime, 4 * MIB));
  CHECK(stats_of(runtime).limit_bytes == 4 * MIB);
  read_all(blocks);
  free_blocks(blocks);
  spillring_pool_free(pool);
  spillring_runtime_free(runtime);
}

static void statistics_as_json_are_cut_to_the_buffer(void) {
  spillring_runtime *runtime = new_runtime();
  char json[4096], start[8];
  size_t length = 0;
  OK(spillring_runtime_stats_json(runtime, json, sizeof json, &length));
  CHECK(length == strlen(json) && strstr(json, "\"limit_bytes\":8388608") && strstr(json, "tiers"));
  OK(spillring_runtime_stats_json(runtime, start, sizeof start, &length));
  CHECK(length > sizeof start && strlen(start) == 7 && strncmp(start, json, 7) == 0);
  OK(spillring_runtime_stats_json(runtime, NULL, 0, &length));
  spillring_runtime_free(runtime);
}

void test_blocks(void) {
  RUN(blocks_come_back_from_disk_on_several_threads);
  RUN(a_write_pin_is_exclusive_and_its_change_survives_eviction);
  RUN(a_reservation_evicts_blocks_and_keeps_to_the_limit);
  RUN(statistics_as_json_are_cut_to_the_buffer);
}
