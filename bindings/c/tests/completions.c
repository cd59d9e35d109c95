// The calls that wait, in their form with a callback and a cancel.

#include "fixture.h"

#include <sys/wait.h>

static void a_queued_query_is_admitted_later_or_cancelled(void) {
  spillring_runtime *runtime = new_runtime();
  spillring_pool *running = admit(runtime, 5 * MIB), *queued = NULL;
  spillring_share share = {.struct_size = sizeof share, .minimum_bytes = 5 * MIB};
  waiter w;
  waiter_init(&w);

  spillring_status status = spillring_runtime_admit(runtime, &share, 1, &queued, w.completion);
  CHECK(status == SPILLRING_STATUS_PENDING && stats_of(runtime).queued_queries == 1);
  FAILS(spillring_runtime_admit(runtime, &share, 1, &queued, w.completion), INVALID_ARGUMENT,
        "pending call");
  spillring_completion_cancel(w.completion);
  CHECK(finish(&w, status) == SPILLRING_STATUS_CANCELLED && strstr(w.message, "cancelled"));
  CHECK(queued == NULL && stats_of(runtime).queued_queries == 0);

  // A cancel with no pending call does not carry over to the next one.
  spillring_completion_cancel(w.completion);
  status = spillring_runtime_admit(runtime, &share, 1, &queued, w.completion);
  CHECK(status == SPILLRING_STATUS_PENDING);
  spillring_runtime_free(runtime);
  spillring_pool_free(running);
  OK(finish(&w, status));
  CHECK(spillring_pool_share_bytes(queued) >= 5 * MIB);
  spillring_pool_free(queued);
  waiter_free(&w);
}

static void a_pool_hears_of_a_smaller_share_and_of_its_cancel(void) {
  spillring_runtime *runtime = new_runtime();
  spillring_pool *first = admit(runtime, MIB);
  size_t alone_bytes = spillring_pool_share_bytes(first), bytes = 0;
  waiter w;
  waiter_init(&w);

  spillring_status status = spillring_pool_share_changed(first, alone_bytes, &bytes, w.completion);
  CHECK(status == SPILLRING_STATUS_PENDING);
  spillring_pool *second = admit(runtime, MIB);
  OK(finish(&w, status));
  CHECK(bytes >= MIB && bytes < alone_bytes);

  status = spillring_pool_share_changed(first, bytes, &bytes, w.completion);
  spillring_pool_cancel(first);
  CHECK(finish(&w, status) == SPILLRING_STATUS_CANCELLED);
  spillring_pin *pin;
  FAILS(spillring_pool_allocate(first, KIB, &pin, w.completion), CANCELLED, "cancelled");

  waiter_free(&w);
  spillring_pool_free(first);
  spillring_pool_free(second);
  spillring_runtime_free(runtime);
}

static void only_a_block_that_is_on_disk_is_waited_for(void) {
  spillring_runtime *runtime = new_runtime();
  spillring_pool *pool = admit(runtime, MIB);
  spillring_block *blocks[BLOCKS];
  spillring_pin *pin, *again;
  waiter w;
  waiter_init(&w);
  for (int i = 0; i < BLOCKS; i++) {
    OK(finish(&w, spillring_pool_allocate(pool, BLOCK_BYTES, &pin, w.completion)));
    fill(spillring_pin_data(pin), BLOCK_BYTES, i);
    OK(spillring_pin_into_block(pin, &blocks[i]));
  }
  spillring_reservation *reservation;
  OK(spillring_reservation_new(pool, &reservation));
  OK(finish(&w, spillring_reservation_resize(reservation, 4 * MIB, w.completion)));
  size_t freed_bytes = 0;
  OK(finish(&w, spillring_runtime_reclaim(runtime, MIB, &freed_bytes, w.completion)));
  CHECK(freed_bytes >= MIB);

  w.pending_calls = 0;
  for (int i = 0; i < BLOCKS; i++) {
    OK(finish(&w, spillring_block_pin(blocks[i], SPILLRING_READ, &pin, w.completion)));
    OK(spillring_block_pin(blocks[i], SPILLRING_READ, &again, w.completion));
    CHECK(is_filled(spillring_pin_data(again), BLOCK_BYTES, i));
    spillring_pin_free(pin);
    spillring_pin_free(again);
  }
  CHECK(w.pending_calls > 0);

  waiter_free(&w);
  spillring_reservation_free(reservation);
  free_blocks(blocks);
  spillring_pool_free(pool);
  spillring_runtime_free(runtime);
}

static void a_cancelled_pin_holds_nothing_and_harms_nothing(void) {
  spillring_runtime *runtime = new_runtime();
  spillring_pool *pool = admit(runtime, BLOCK_BYTES);
  spillring_block *blocks[BLOCKS];
  make_blocks(pool, blocks);
  waiter w;
  waiter_init(&w);
  for (int i = 0; i < BLOCKS; i++) {
    spillring_pin *pin = NULL;
    spillring_status status = spillring_block_pin(blocks[i], SPILLRING_READ, &pin, w.completion);
    spillring_completion_cancel(w.completion);
    status = finish(&w, status);
    CHECK(status == (pin ? SPILLRING_STATUS_OK : SPILLRING_STATUS_CANCELLED));
    spillring_pin_free(pin);

    // A write pin is refused if any other pin is left.
    OK(spillring_block_pin(blocks[i], SPILLRING_WRITE, &pin, NULL));
    CHECK(is_filled(spillring_pin_data(pin), BLOCK_BYTES, i));
    spillring_pin_free(pin);
  }
  waiter_free(&w);
  free_blocks(blocks);
  spillring_pool_free(pool);
  spillring_runtime_free(runtime);
}

// A scan that no thread waits for: each callback starts the next pin, and the last frees the
// completion.
typedef struct {
  spillring_block *blocks[BLOCKS];
  spillring_completion *completion;
  spillring_pin *pin;
  int next;
  sem_t done;
} scan;

static void continue_scan(void *context, spillring_status status, const char *message) {
  scan *s = context;
  CHECK(*message == '\0');
  while (status != SPILLRING_STATUS_PENDING) {
    OK(status);
    if (s->next > 0) CHECK(is_filled(spillring_pin_data(s->pin), BLOCK_BYTES, s->next - 1));
    spillring_pin_free(s->pin);
    if (s->next == BLOCKS) {
      spillring_completion_free(s->completion);
      sem_post(&s->done);
      return;
    }
    status = spillring_block_pin(s->blocks[s->next++], SPILLRING_READ, &s->pin, s->completion);
  }
}

static void a_callback_starts_the_next_call(void) {
  spillring_runtime *runtime = new_runtime();
  spillring_pool *pool = admit(runtime, BLOCK_BYTES);
  scan s = {.next = 0};
  make_blocks(pool, s.blocks);
  CHECK(sem_init(&s.done, 0, 0) == 0);
  OK(spillring_completion_new(continue_scan, &s, &s.completion));
  continue_scan(&s, SPILLRING_STATUS_OK, "");
  CHECK(sem_wait(&s.done) == 0 && s.next == BLOCKS);
  free_blocks(s.blocks);
  spillring_pool_free(pool);
  spillring_runtime_free(runtime);
}

// AddressSanitizer's own locks may be held by another thread at the moment of a fork.
#ifndef __SANITIZE_ADDRESS__
static void a_forked_child_gets_callbacks_on_completions_of_its_own(void) {
  waiter inherited;
  waiter_init(&inherited);
  pid_t child = fork();
  if (child == 0) {
    alarm(600);
    spillring_stream *stream;
    size_t written;
    OK(spillring_stream_new(admit(new_runtime(), MIB), NULL, &stream));
    FAILS(spillring_stream_write(stream, "a", 1, &written, inherited.completion), INVALID_ARGUMENT,
          "fork");
    waiter own;
    waiter_init(&own);
    OK(finish(&own, spillring_stream_write(stream, "a", 1, &written, own.completion)));
    _exit(written == 1 ? 0 : 1);
  }
  int status;
  CHECK(waitpid(child, &status, 0) == child && status == 0);
  waiter_free(&inherited);
}
#endif

void test_completions(void) {
#ifndef __SANITIZE_ADDRESS__
  RUN(a_forked_child_gets_callbacks_on_completions_of_its_own);
#endif
  RUN(a_queued_query_is_admitted_later_or_cancelled);
  RUN(a_pool_hears_of_a_smaller_share_and_of_its_cancel);
  RUN(only_a_block_that_is_on_disk_is_waited_for);
  RUN(a_cancelled_pin_holds_nothing_and_harms_nothing);
  RUN(a_callback_starts_the_next_call);
}
