// Byte streams, the row container and paged regions, each at several times the limit.

#include "fixture.h"

#define PIECE_BYTES 100003
#define PIECES 250

static void a_stream_is_written_while_the_budget_is_reserved_and_read_twice(void) {
  spillring_runtime *runtime = new_runtime();
  spillring_pool *pool = admit(runtime, 0);
  spillring_reservation *everything;
  OK(spillring_reservation_new(pool, &everything));
  OK(spillring_reservation_resize(everything, spillring_pool_share_bytes(pool), NULL));
  spillring_container_options options = {.struct_size = sizeof options,
                                         .need = SPILLRING_NEED_LATER};
  spillring_stream *stream;
  OK(spillring_stream_new(pool, &options, &stream));
  waiter w;
  waiter_init(&w);

  static char piece[PIECE_BYTES];
  size_t bytes;
  for (int i = 0; i < PIECES; i++) {
    fill(piece, sizeof piece, i);
    spillring_completion *completion = i % 2 ? w.completion : NULL;
    OK(finish(&w, spillring_stream_write(stream, piece, sizeof piece, &bytes, completion)));
    CHECK(bytes == sizeof piece);
  }
  spillring_reservation_free(everything);

  spillring_reader *readers[2];
  for (int r = 0; r < 2; r++) OK(spillring_reader_new(stream, &readers[r]));
  spillring_stream_free(stream);
  for (int r = 0; r < 2; r++) {
    spillring_completion *completion = r ? w.completion : NULL;
    for (int i = 0; i <= PIECES; i++) {
      OK(finish(&w, spillring_reader_read(readers[r], piece, sizeof piece, &bytes, completion)));
      CHECK(i == PIECES ? bytes == 0 : bytes == sizeof piece && is_filled(piece, bytes, i));
    }
    spillring_reader_free(readers[r]);
  }
  CHECK(stats_of(runtime).bytes_written >= PIECES * PIECE_BYTES - LIMIT_BYTES);
  waiter_free(&w);
  spillring_pool_free(pool);
  spillring_runtime_free(runtime);
}

#define ROWS 3000

// Some rows are empty, and some span blocks.
static size_t row_size(size_t row) { return row % 500 == 7 ? 300 * KIB : row % 17 * 1000; }

// The ids are visited in reverse.
static int check_row(void *visited, size_t position, spillring_bytes row) {
  size_t number = ROWS - 1 - position;
  CHECK(row.size == row_size(number) && is_filled(row.data, row.size, number));
  ++*(size_t *)visited;
  return 0;
}

static int stop(void *visited, size_t position, spillring_bytes row) {
  check_row(visited, position, row);
  return 1;
}

static int cancel(void *completion, size_t position, spillring_bytes row) {
  (void)row;
  CHECK(position == ROWS - 1);
  spillring_completion_cancel(completion);
  return 0;
}

static void rows_are_found_by_id(void) {
  spillring_runtime *runtime = new_runtime();
  spillring_pool *pool = admit(runtime, MIB);
  spillring_rows *rows;
  OK(spillring_rows_new(pool, NULL, &rows));
  waiter w;
  waiter_init(&w);

  static spillring_bytes values[ROWS];
  static uint64_t ids[ROWS], reversed[ROWS];
  for (size_t i = 0; i < ROWS; i++) {
    void *data = row_size(i) ? malloc(row_size(i)) : NULL;
    fill(data, row_size(i), i);
    values[i] = (spillring_bytes){data, row_size(i)};
  }
  OK(spillring_rows_append(rows, values, 10, ids, NULL));
  OK(finish(&w, spillring_rows_append(rows, values + 10, ROWS - 10, ids + 10, w.completion)));
  for (size_t i = 0; i < ROWS; i++) {
    free((void *)values[i].data);
    reversed[ROWS - 1 - i] = ids[i];
  }

  size_t visited = 0;
  OK(spillring_rows_visit(rows, reversed, ROWS, check_row, &visited, NULL));
  OK(finish(&w, spillring_rows_visit(rows, reversed, ROWS, check_row, &visited, w.completion)));
  FAILS(spillring_rows_visit(rows, reversed, ROWS, stop, &visited, NULL), CANCELLED, "cancelled");
  CHECK(visited == 2 * ROWS + 1);
  CHECK(finish(&w, spillring_rows_visit(rows, reversed, ROWS, cancel, w.completion,
                                        w.completion)) == SPILLRING_STATUS_CANCELLED);
  spillring_stats stats = stats_of(runtime);
  CHECK(stats.bytes_read > LIMIT_BYTES && stats.peak_bytes <= LIMIT_BYTES);

  waiter_free(&w);
  spillring_rows_free(rows);
  spillring_pool_free(pool);
  spillring_runtime_free(runtime);
}

static void a_region_keeps_its_address_and_its_bytes(void) {
  spillring_runtime *runtime = new_runtime();
  spillring_pool *pool = admit(runtime, 4 * MIB);
  spillring_pager *pager;
  spillring_status status = spillring_pager_new(pool, NULL, &pager);
  spillring_pool_free(pool);
  if (status != SPILLRING_STATUS_OK) {
    FAILS(status, CONFIG, "userfaultfd");
    printf("skipped: %s\n", spillring_last_error());
    spillring_runtime_free(runtime);
    return;
  }
  const size_t size = 3 * LIMIT_BYTES;
  spillring_region *region;
  OK(spillring_region_new(pager, size, &region));
  char *data = spillring_region_data(region);
  CHECK(data[size - 1] == 0);
  fill(data, size, 1);
  OK(spillring_region_prefetch(region, 0, MIB));
  CHECK(is_filled(data, size, 1));
  OK(spillring_pager_check(pager));
  CHECK(stats_of(runtime).bytes_written >= size - LIMIT_BYTES);

  // The region's start is on disk by now. A pin lets a system call write there.
  waiter w;
  waiter_init(&w);
  spillring_pin *pin;
  FAILS(spillring_region_pin(region, size, 1, SPILLRING_READ, &pin, NULL), INVALID_ARGUMENT,
        "not within");
  OK(finish(&w, spillring_region_pin(region, 100, 5, SPILLRING_WRITE, &pin, w.completion)));
  int ends[2];
  CHECK(pipe(ends) == 0 && write(ends[1], "hello", 5) == 5);
  CHECK(read(ends[0], spillring_pin_data(pin), 5) == 5 && memcmp(data + 100, "hello", 5) == 0);
  close(ends[0]);
  close(ends[1]);
  spillring_pin_free(pin);

  // A free that is refused leaves the region as it was.
  spillring_share share = {.struct_size = sizeof share, .minimum_bytes = 5 * MIB};
  status = spillring_runtime_admit(runtime, &share, 1, &pool, w.completion);
  FAILS(spillring_region_free(region, w.completion), INVALID_ARGUMENT, "pending call");
  CHECK(memcmp(data + 100, "hello", 5) == 0);
  spillring_completion_cancel(w.completion);
  CHECK(finish(&w, status) == SPILLRING_STATUS_CANCELLED);

  spillring_pager_free(pager);
  OK(finish(&w, spillring_region_free(region, w.completion)));
  waiter_free(&w);
  spillring_runtime_free(runtime);
}

void test_containers(void) {
  RUN(a_stream_is_written_while_the_budget_is_reserved_and_read_twice);
  RUN(rows_are_found_by_id);
  RUN(a_region_keeps_its_address_and_its_bytes);
}
