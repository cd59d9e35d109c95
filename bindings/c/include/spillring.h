// spillring: a buffer manager that spills to disk, for query engines to embed.
//
// These rules hold for every function:
//
// - Errors. A call that can fail returns a spillring_status, and spillring_last_error() has the
//   message. A NULL where a handle is needed is an error, and freeing NULL does nothing.
// - Handles. Free each handle once, in any order: an object lives until the last handle or call
//   that needs it is gone. Any thread may use a handle, and several may at once.
// - Options. Set a struct to zero, then set struct_size to its sizeof. A field that is zero has its
//   default, and later versions add fields only at the end.
// - Waiting. A function that may wait takes a spillring_completion last. With NULL, it blocks.
//   Otherwise it returns at once. If it returns SPILLRING_STATUS_PENDING, the callback runs exactly
//   once, and the call's buffers and outputs must stay valid until then. Any other status is final,
//   and the callback does not run.

#ifndef SPILLRING_H
#define SPILLRING_H

// Generated from the Rust source by `make header`. Do not edit.

#include <stddef.h>
#include <stdint.h>

// How a call ended. Later versions may add codes: treat one that you do not know as a failure.
typedef enum spillring_status {
  // The call succeeded.
  SPILLRING_STATUS_OK = 0,
  // The call goes on in the background, and its completion's callback will run.
  SPILLRING_STATUS_PENDING = 1,
  // The call was cancelled, or its pool was.
  SPILLRING_STATUS_CANCELLED = 2,
  // An argument is NULL or out of range, or is in use by a call that needs it alone.
  SPILLRING_STATUS_INVALID_ARGUMENT = 3,
  // A setting is wrong, or asks for something that this host refuses.
  SPILLRING_STATUS_CONFIG = 4,
  // The minimums do not fit the memory limit, so waiting would not help.
  SPILLRING_STATUS_LIMIT_TOO_SMALL = 5,
  // A pin or reservation past the pool's minimum would take memory promised to another pool.
  SPILLRING_STATUS_OUT_OF_MEMORY = 6,
  // Memory cannot be freed, because no tier has room.
  SPILLRING_STATUS_TIER_FULL = 7,
  // A spill file cannot be written or read.
  SPILLRING_STATUS_IO = 8,
  // A block came back from disk with other bytes than were written.
  SPILLRING_STATUS_CORRUPT = 9,
  // The operating system refused something other than disk IO.
  SPILLRING_STATUS_SYSTEM = 10,
  // A write pin and another pin were asked of one block at the same time.
  SPILLRING_STATUS_PINNED = 11,
  // A check inside the library failed. The message says which.
  SPILLRING_STATUS_INTERNAL = 12,
} spillring_status;

// Bytes that the runtime keeps in memory or on disk, as room allows. Their address may change
// from one pin to the next.
typedef struct spillring_block spillring_block;

// A callback, and the means to cancel the call that it waits for. It serves one call at a time,
// and any number in turn.
typedef struct spillring_completion spillring_completion;

// Pages regions in and out of one pool, in chunks, on a thread of its own.
typedef struct spillring_pager spillring_pager;

// Keeps a block, or a part of a region, in memory at one address until it is freed.
typedef struct spillring_pin spillring_pin;

// One operator's part of the budget. Its pins and reservations always succeed while they add up to
// no more than its minimum. Past that, they succeed unless the memory is promised to another pool.
typedef struct spillring_pool spillring_pool;

// A position in a stream. It reads ahead, and serves one call at a time.
typedef struct spillring_reader spillring_reader;

// Memory at a fixed address that may be larger than the limit, for code that keeps raw pointers.
// Touching a chunk that is on disk stops the thread until it is back. If it cannot be read back,
// the access raises SIGBUS, as in a mapped file.
typedef struct spillring_region spillring_region;

// A part of the budget that stands for memory which the host allocates itself. It serves one call
// at a time.
typedef struct spillring_reservation spillring_reservation;

// Rows of bytes that are appended once and read by id, such as the build side of a join. Visits
// run side by side, and an append runs alone. Each call needs one block of the pool's minimum, and
// a visit also needs room for its longest row.
typedef struct spillring_rows spillring_rows;

// One memory budget, one set of disk tiers and one IO scheduler. Make one for the process.
typedef struct spillring_runtime spillring_runtime;

// A spill file that goes to disk only when memory is short. Its reads and writes succeed even when
// the whole budget is reserved, which is just when a host's operators spill.
typedef struct spillring_stream spillring_stream;

// Told how a pending call ended. `message` is empty on success, and valid until the callback
// returns.
//
// It runs on one of the library's threads, perhaps before the call has returned. It must not block
// or throw. It may free the completion, or start another call with it.
typedef void (*spillring_callback)(void *context, enum spillring_status status, const char *message);

// The settings of a runtime. The other fields win over the configuration file.
typedef struct spillring_runtime_options {
  // The sizeof this struct.
  size_t struct_size;
  // A TOML file of memory, tier and IO settings.
  const char *config_file;
  // The memory limit. The default is half of what the process may use.
  size_t memory_limit_bytes;
  // The one folder to spill to. The default is a temporary folder on a disk.
  const char *spill_dir;
} spillring_runtime_options;

// What one operator asks of the budget.
typedef struct spillring_share {
  // The sizeof this struct.
  size_t struct_size;
  // The name that error messages give the pool.
  const char *name;
  // What the operator can always pin or reserve. A pinned block counts in whole 4 KiB pages.
  size_t minimum_bytes;
  // Its weight when the memory beyond all minimums is divided. The default is 64 MiB.
  size_t expected_bytes;
  // The largest share that is of use to it. The default is no maximum.
  size_t maximum_bytes;
} spillring_share;

// What a pin is for.
typedef uint32_t spillring_access;

// A hint of when bytes will next be read.
typedef size_t spillring_need;

// The settings of a row container or a byte stream.
typedef struct spillring_container_options {
  // The sizeof this struct.
  size_t struct_size;
  // The size of its blocks. The default is 256 KiB, which is also the most for a stream. Smaller
  // blocks suit scattered reads.
  size_t block_bytes;
  // When its contents will be read. The default is no hint.
  spillring_need need;
} spillring_container_options;

// The bytes of one row.
typedef struct spillring_bytes {
  // The first byte.
  const void *data;
  // The number of bytes.
  size_t size;
} spillring_bytes;

// Given the row whose id is at `position` in the visit's ids. The bytes have no alignment, and are
// valid until it returns. It returns zero to go on, and anything else to cancel the visit. It must
// not throw, or use the same container.
typedef int (*spillring_row_visitor)(void *context, size_t position, struct spillring_bytes row);

// The settings of a pager.
typedef struct spillring_pager_options {
  // The sizeof this struct.
  size_t struct_size;
  // How much moves at a time: a multiple of the page size. The default is 256 KiB.
  size_t chunk_bytes;
} spillring_pager_options;

// What a runtime holds now, and what it has done since it was made. Disk figures are summed over
// the tiers.
typedef struct spillring_stats {
  // The sizeof this struct. The caller sets it, and the library lowers it to what it filled.
  size_t struct_size;
  // The memory limit in force.
  uint64_t limit_bytes;
  // Blocks in memory, reservations, and the runtime's own records and buffers.
  uint64_t used_bytes;
  // The most that `used_bytes` has been.
  uint64_t peak_bytes;
  // The part of `used_bytes` that reservations hold.
  uint64_t reserved_bytes;
  // Blocks that exist, in memory or not.
  uint64_t blocks;
  // Pools that are admitted.
  uint64_t pools;
  // Queries that wait for admission.
  uint64_t queued_queries;
  // Bytes that blocks occupy on disk now.
  uint64_t disk_bytes;
  // Bytes written to disk.
  uint64_t bytes_written;
  // Bytes read from disk.
  uint64_t bytes_read;
  // Time that calls waited for the disk, summed over the calls.
  double wait_seconds;
} spillring_stats;

// Reading. A block may have any number of such pins.
#define SPILLRING_READ 0

// Reading and writing. It must be the block's only pin.
#define SPILLRING_WRITE 1

// Before most others: they leave memory last, and go to the fastest tier.
#define SPILLRING_NEED_SOON 1

// After most others: they leave memory first, and may go to a slower tier.
#define SPILLRING_NEED_LATER 2

// One more time: after that read, they leave memory first.
#define SPILLRING_NEED_ONCE 3

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The message of this thread's last failed call, in UTF-8. It is valid until another call fails on
// this thread, and is never NULL.
const char *spillring_last_error(void);

// Makes a completion that calls `callback` with `context`. The first one starts the threads that
// run callbacks.
enum spillring_status spillring_completion_new(spillring_callback callback,
                                               void *context,
                                               struct spillring_completion **completion);

// Asks the pending call, if there is one, to stop. It never waits. The callback still runs: with
// SPILLRING_STATUS_CANCELLED, or with the call's own result if that came first.
void spillring_completion_cancel(const struct spillring_completion *completion);

// Frees the handle. A pending call goes on, and its callback still runs.
void spillring_completion_free(struct spillring_completion *completion);

// Opens the spill files and starts the runtime's threads. `options` may be NULL.
enum spillring_status spillring_runtime_new(const struct spillring_runtime_options *options,
                                            struct spillring_runtime **runtime);

// Changes the memory limit. Blocks leave memory as fast as they can be written. It fails if the
// minimums of the admitted pools would not fit.
enum spillring_status spillring_runtime_set_limit(const struct spillring_runtime *runtime,
                                                  size_t bytes);

// Gives `bytes` of memory back to the operating system, by evicting blocks and regions without
// their owners' help. `freed_bytes` is less if the rest is pinned or reserved, or no tier has room.
enum spillring_status spillring_runtime_reclaim(const struct spillring_runtime *runtime,
                                                size_t bytes,
                                                size_t *freed_bytes,
                                                const struct spillring_completion *completion);

// Frees the handle. The runtime's threads end once all that was made from it is freed too.
void spillring_runtime_free(struct spillring_runtime *runtime);

// Admits one query: a pool for each of its `count` shares, all at once. It waits while the minimums
// do not fit beside those of the running queries, and fails if they would not fit alone.
enum spillring_status spillring_runtime_admit(const struct spillring_runtime *runtime,
                                              const struct spillring_share *shares,
                                              size_t count,
                                              struct spillring_pool **pools,
                                              const struct spillring_completion *completion);

// The pool's fair part of the budget now. Size the operator's own buffers from it.
size_t spillring_pool_share_bytes(const struct spillring_pool *pool);

// Waits until the pool's share is other than `seen_bytes`, so that a host can shrink a reservation
// when another query arrives.
enum spillring_status spillring_pool_share_changed(const struct spillring_pool *pool,
                                                   size_t seen_bytes,
                                                   size_t *share_bytes,
                                                   const struct spillring_completion *completion);

// Fails the pool's waits, and its later calls, with SPILLRING_STATUS_CANCELLED. Pins stay valid.
void spillring_pool_cancel(const struct spillring_pool *pool);

// Frees the handle. The pool's minimum is released once all that was made from it is freed too.
void spillring_pool_free(struct spillring_pool *pool);

// Makes a reservation of no bytes.
enum spillring_status spillring_reservation_new(const struct spillring_pool *pool,
                                                struct spillring_reservation **reservation);

// Sets the size, and waits for blocks to be evicted if their memory is needed. Shrinking never
// waits. A resize that fails or is cancelled changes nothing.
enum spillring_status spillring_reservation_resize(const struct spillring_reservation *reservation,
                                                   size_t bytes,
                                                   const struct spillring_completion *completion);

// Sets the size at once, past the limit if need be, for memory that is already allocated. Blocks
// are then evicted to make up for it.
enum spillring_status spillring_reservation_force_resize(const struct spillring_reservation *reservation,
                                                         size_t bytes);

// Gives the reserved bytes back to the budget.
void spillring_reservation_free(struct spillring_reservation *reservation);

// Makes a block of `bytes`, aligned to 4 KiB and pinned for writing. Its contents are arbitrary.
// Fill it, then call spillring_pin_into_block.
enum spillring_status spillring_pool_allocate(const struct spillring_pool *pool,
                                              size_t bytes,
                                              struct spillring_pin **pin,
                                              const struct spillring_completion *completion);

// The first pinned byte. Do not write through a pin that is for reading.
void *spillring_pin_data(const struct spillring_pin *pin);

// The number of pinned bytes.
size_t spillring_pin_size(const struct spillring_pin *pin);

// Ends a block's write pin, and gives a handle to the block, which may now be written to disk.
// The pin is freed even if the call fails.
enum spillring_status spillring_pin_into_block(struct spillring_pin *pin,
                                               struct spillring_block **block);

// Ends the pin. A block that has no handle is freed with it.
void spillring_pin_free(struct spillring_pin *pin);

// Pins the block, and first reads it back if it is on disk. After a failure the block is unharmed.
enum spillring_status spillring_block_pin(const struct spillring_block *block,
                                          spillring_access access,
                                          struct spillring_pin **pin,
                                          const struct spillring_completion *completion);

// Says that the block is about to be pinned, so that it is read ahead. It never waits. A pool's
// prefetches start in the order of the calls, as fast as its share has room for them.
void spillring_block_prefetch(const struct spillring_block *block);

// Says when the block will next be pinned. The hint lasts until that pin.
enum spillring_status spillring_block_hint(const struct spillring_block *block,
                                           spillring_need need);

// Frees the handle. The block's memory and disk space are freed with its last handle or pin.
void spillring_block_free(struct spillring_block *block);

// Makes an empty row container. `options` may be NULL.
enum spillring_status spillring_rows_new(const struct spillring_pool *pool,
                                         const struct spillring_container_options *options,
                                         struct spillring_rows **rows);

// Copies `count` rows into the container, and writes their ids to `ids`. Ids rise in the order of
// appending. After a failure, do not use the ids of this call: earlier rows are unharmed.
enum spillring_status spillring_rows_append(const struct spillring_rows *rows,
                                            const struct spillring_bytes *values,
                                            size_t count,
                                            uint64_t *ids,
                                            const struct spillring_completion *completion);

// Calls `visitor` with the row of each of `count` ids. Rows come in the order in which they were
// appended, so that each block is read once while the next ones are prefetched. With a completion,
// `visitor` runs on one of the library's threads.
enum spillring_status spillring_rows_visit(const struct spillring_rows *rows,
                                           const uint64_t *ids,
                                           size_t count,
                                           spillring_row_visitor visitor,
                                           void *context,
                                           const struct spillring_completion *completion);

// Frees the rows, in memory and on disk.
void spillring_rows_free(struct spillring_rows *rows);

// Makes an empty stream. `options` may be NULL.
enum spillring_status spillring_stream_new(const struct spillring_pool *pool,
                                           const struct spillring_container_options *options,
                                           struct spillring_stream **stream);

// Appends `size` bytes. `written_bytes` is less than `size` only after a failure or a cancel.
// Writes that overlap in time may be interleaved.
enum spillring_status spillring_stream_write(const struct spillring_stream *stream,
                                             const void *data,
                                             size_t size,
                                             size_t *written_bytes,
                                             const struct spillring_completion *completion);

// Frees the handle. The bytes are freed with the last reader.
void spillring_stream_free(struct spillring_stream *stream);

// Makes a reader at the start of the stream. A stream may have any number.
enum spillring_status spillring_reader_new(const struct spillring_stream *stream,
                                           struct spillring_reader **reader);

// Copies the next `size` bytes to `buffer`. `read_bytes` is less than `size` at the end of what
// has been written so far, and after a failure or a cancel. The next read goes on from there.
enum spillring_status spillring_reader_read(const struct spillring_reader *reader,
                                            void *buffer,
                                            size_t size,
                                            size_t *read_bytes,
                                            const struct spillring_completion *completion);

// Frees the reader.
void spillring_reader_free(struct spillring_reader *reader);

// Starts a pager. Use the pool for nothing else, and give it a minimum of 16 chunks, which is 4 MiB
// by default. It fails with SPILLRING_STATUS_CONFIG where the host refuses userfaultfd. `options`
// may be NULL.
enum spillring_status spillring_pager_new(const struct spillring_pool *pool,
                                          const struct spillring_pager_options *options,
                                          struct spillring_pager **pager);

// Fails if a chunk could not be paged out, as on a full disk. No byte is lost, but memory then
// grows past the limit. Check it between batches of work, and free the regions when it fails.
enum spillring_status spillring_pager_check(const struct spillring_pager *pager);

// Frees the handle. The pager stops once its regions are freed too.
void spillring_pager_free(struct spillring_pager *pager);

// Makes a region of `bytes` zeros. It takes memory only as it is touched.
enum spillring_status spillring_region_new(const struct spillring_pager *pager,
                                           size_t bytes,
                                           struct spillring_region **region);

// The region's first byte, which is aligned to a page.
void *spillring_region_data(const struct spillring_region *region);

// Starts to bring the `size` bytes at `offset` into memory. It never waits.
enum spillring_status spillring_region_prefetch(const struct spillring_region *region,
                                                size_t offset,
                                                size_t size);

// Keeps the `size` bytes at `offset` in memory, so that touching them does not stop the thread. A
// system call on bytes that are not pinned may fail with EFAULT. A pager's pins may hold its
// pool's minimum less 12 chunks.
enum spillring_status spillring_region_pin(const struct spillring_region *region,
                                           size_t offset,
                                           size_t size,
                                           spillring_access access,
                                           struct spillring_pin **pin,
                                           const struct spillring_completion *completion);

// Frees the region's memory and disk space, once its pins are freed too. It waits for the pager's
// thread, and cannot be cancelled. If the completion is busy, the call fails and frees nothing.
enum spillring_status spillring_region_free(struct spillring_region *region,
                                            const struct spillring_completion *completion);

// Fills `stats`, whose `struct_size` must be set.
enum spillring_status spillring_runtime_stats(const struct spillring_runtime *runtime,
                                              struct spillring_stats *stats);

// Writes every counter, those of each tier included, as a JSON object. Like snprintf, it writes at
// most `size` bytes, the last of them a zero. The text is whole if `length` is less than `size`.
enum spillring_status spillring_runtime_stats_json(const struct spillring_runtime *runtime,
                                                   char *buffer,
                                                   size_t size,
                                                   size_t *length);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* SPILLRING_H */
