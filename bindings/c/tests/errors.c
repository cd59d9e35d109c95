// Wrong calls, failures, and hosts that were compiled against other versions of the header.

#include "fixture.h"

static void a_configuration_file_sets_the_limit_and_a_full_tier_is_named(void) {
  char path[] = "/var/tmp/spillring-test-XXXXXX";
  FILE *file = fdopen(mkstemp(path), "w");
  fputs("[memory]\nlimit = '4MiB'\n[[tier]]\nname = 'tiny'\npath = '.'\ncapacity = '4MiB'\n", file);
  fclose(file);
  spillring_runtime_options options = {.struct_size = sizeof options, .config_file = path};
  spillring_runtime *runtime, *none;
  OK(spillring_runtime_new(&options, &runtime));
  unlink(path);
  FAILS(spillring_runtime_new(&options, &none), CONFIG, path);
  CHECK(stats_of(runtime).limit_bytes == 4 * MIB);

  spillring_pool *pool = admit(runtime, MIB);
  spillring_stream *stream;
  OK(spillring_stream_new(pool, NULL, &stream));
  static char bytes[16 * MIB];
  fill(bytes, sizeof bytes, 1);
  size_t written_bytes;
  FAILS(spillring_stream_write(stream, bytes, sizeof bytes, &written_bytes, NULL), TIER_FULL,
        "tiny");
  CHECK(written_bytes > 0 && written_bytes < sizeof bytes);
  spillring_stream_free(stream);
  spillring_pool_free(pool);
  spillring_runtime_free(runtime);
}

static void wrong_arguments_are_named(void) {
  spillring_runtime *runtime = new_runtime();
  spillring_pool *pool = admit(runtime, MIB), *none;
  spillring_pin *pin;
  spillring_block *block, *no_block;
  FAILS(spillring_runtime_new(NULL, NULL), INVALID_ARGUMENT, "runtime is NULL");
  FAILS(spillring_pool_allocate(NULL, 1, &pin, NULL), INVALID_ARGUMENT, "pool is NULL");
  FAILS(spillring_pool_allocate(pool, 1, NULL, NULL), INVALID_ARGUMENT, "pin is NULL");
  FAILS(spillring_pool_allocate(pool, SIZE_MAX, &pin, NULL), OUT_OF_MEMORY, "limit");

  spillring_share share = {.name = "huge", .minimum_bytes = 2 * LIMIT_BYTES};
  FAILS(spillring_runtime_admit(runtime, &share, 1, &none, NULL), INVALID_ARGUMENT, "struct_size");
  share.struct_size = sizeof share;
  FAILS(spillring_runtime_admit(runtime, &share, 1, &none, NULL), LIMIT_TOO_SMALL, "at least");

  OK(spillring_pool_allocate(pool, 1, &pin, NULL));
  OK(spillring_pin_into_block(pin, &block));
  FAILS(spillring_block_pin(block, 9, &pin, NULL), INVALID_ARGUMENT, "SPILLRING_READ");
  FAILS(spillring_block_hint(block, 9), INVALID_ARGUMENT, "SPILLRING_NEED_");
  OK(spillring_block_pin(block, SPILLRING_READ, &pin, NULL));
  FAILS(spillring_pin_into_block(pin, &no_block), INVALID_ARGUMENT, "write pin");

  spillring_block_free(block);
  spillring_block_free(NULL);
  spillring_pool_free(pool);
  spillring_runtime_free(runtime);
}

static int no_row(void *context, size_t position, spillring_bytes row) {
  (void)context, (void)position, (void)row;
  fail(__FILE__, __LINE__, "no row is visited");
}

static void a_panic_becomes_a_status(void) {
  spillring_runtime *runtime = new_runtime();
  spillring_pool *pool = admit(runtime, MIB);
  spillring_rows *rows;
  OK(spillring_rows_new(pool, NULL, &rows));
  spillring_bytes row = {"zzz", 3};
  uint64_t id;
  OK(spillring_rows_append(rows, &row, 1, &id, NULL));

  uint64_t past_the_end = id + 100, inside_the_row = id + 1;
  FAILS(spillring_rows_visit(rows, &past_the_end, 1, no_row, NULL, NULL), INVALID_ARGUMENT,
        "not the id of a row");
  puts("two panic messages are expected here");
  FAILS(spillring_rows_visit(rows, &inside_the_row, 1, no_row, NULL, NULL), INTERNAL, "RowId");
  waiter w;
  waiter_init(&w);
  CHECK(finish(&w, spillring_rows_visit(rows, &inside_the_row, 1, no_row, NULL, w.completion)) ==
        SPILLRING_STATUS_INTERNAL);
  OK(spillring_rows_append(rows, &row, 1, &id, NULL));

  waiter_free(&w);
  spillring_rows_free(rows);
  spillring_pool_free(pool);
  spillring_runtime_free(runtime);
}

static void structs_of_older_and_newer_headers_are_understood(void) {
  spillring_runtime *runtime = new_runtime();
  spillring_pool *pools[2];

  struct {
    size_t struct_size;
    const char *name;
    size_t minimum_bytes;
  } older[2] = {{sizeof older[0], "a", MIB}, {sizeof older[0], "b", 5 * MIB}};
  OK(spillring_runtime_admit(runtime, (spillring_share *)older, 2, pools, NULL));
  CHECK(spillring_pool_share_bytes(pools[1]) >= 5 * MIB);
  for (int i = 0; i < 2; i++) spillring_pool_free(pools[i]);

  struct {
    spillring_share share;
    size_t added_later;
  } newer = {.share = {.struct_size = sizeof newer, .maximum_bytes = MIB}};
  OK(spillring_runtime_admit(runtime, &newer.share, 1, pools, NULL));
  CHECK(spillring_pool_share_bytes(pools[0]) == MIB);
  spillring_pool_free(pools[0]);
  newer.added_later = 1;
  FAILS(spillring_runtime_admit(runtime, &newer.share, 1, pools, NULL), INVALID_ARGUMENT,
        "this version");

  spillring_stats stats = {.struct_size = offsetof(spillring_stats, used_bytes), .used_bytes = 42};
  OK(spillring_runtime_stats(runtime, &stats));
  CHECK(stats.limit_bytes == LIMIT_BYTES && stats.used_bytes == 42);
  spillring_runtime_free(runtime);
}

void test_errors(void) {
  RUN(a_configuration_file_sets_the_limit_and_a_full_tier_is_named);
  RUN(wrong_arguments_are_named);
  RUN(a_panic_becomes_a_status);
  RUN(structs_of_older_and_newer_headers_are_understood);
}
