// A streaming window over rows that take ten times the memory limit, with no spill code.
//
// For each row it computes lag(payload, n), where n rows alone are twice the limit. The rows are
// stored by id, as a window operator's build side stores them, and the runtime decides which of
// them are in memory. The program checks every result, and its own peak resident memory.
//
//   c++ -std=c++17 -O2 window.cpp $(pkg-config --cflags --libs spillring) -o window && ./window

#include <spillring.hpp>

#include <sys/resource.h>

#include <array>
#include <cstdio>
#include <cstring>
#include <deque>

namespace {

constexpr std::size_t kLimitBytes = 16 << 20;
using Row = std::array<std::uint64_t, 128>;
constexpr std::size_t kRows = 10 * kLimitBytes / sizeof(Row);
constexpr std::size_t kBatchRows = 512;
constexpr std::size_t kLagBatches = kRows / 5 / kBatchRows;

// The input's row at a position: bytes that do not compress, and that can be computed again.
Row input_row(std::uint64_t position) {
  Row row;
  std::uint64_t state = position;
  for (auto& word : row) {
    state = state * 6364136223846793005 + 1442695040888963407;
    word = state ^ (state >> 29);
  }
  return row;
}

// Returns the number of rows whose lag was right.
std::size_t run_window(const spillring::Pool& pool) {
  spillring::Rows stored(pool);
  // The operator's own memory, a batch and the ids in the frame, counts against the same limit.
  spillring::Reservation own_memory(pool);
  own_memory.resize(kBatchRows * (sizeof(Row) + (kLagBatches + 1) * sizeof(std::uint64_t)));

  std::vector<Row> batch(kBatchRows);
  std::deque<std::vector<std::uint64_t>> frame;
  std::size_t right = 0;
  for (std::size_t first = 0; first < kRows; first += kBatchRows) {
    std::vector<spillring_bytes> arriving;
    for (std::size_t i = 0; i < kBatchRows; ++i) {
      batch[i] = input_row(first + i);
      arriving.push_back({&batch[i], sizeof(Row)});
    }
    frame.push_back(stored.append(arriving));
    if (frame.size() <= kLagBatches) continue;

    stored.visit(frame.front(), [&](std::size_t i, std::string_view lagged) {
      const Row expected = input_row(first + i - kLagBatches * kBatchRows);
      right += lagged.size() == sizeof(Row) && !std::memcmp(lagged.data(), &expected, sizeof(Row));
    });
    frame.pop_front();
  }
  return right;
}

}  // namespace

int main() try {
  auto options = spillring::defaults<spillring_runtime_options>();
  options.memory_limit_bytes = kLimitBytes;
  const spillring::Runtime runtime(options);
  const auto pools = runtime.admit({spillring::share("window", 2 << 20)});

  const std::size_t right = run_window(pools[0]);

  const std::size_t lagged = kRows - kLagBatches * kBatchRows;
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  const std::size_t resident_bytes = usage.ru_maxrss << 10;
  std::printf("%zu of %zu lags right; %zu MiB of rows, %zu MiB written, %zu MiB resident at most\n",
              right, lagged, kRows * sizeof(Row) >> 20,
              static_cast<std::size_t>(runtime.stats().bytes_written >> 20), resident_bytes >> 20);
  return right == lagged && resident_bytes <= kLimitBytes + (32 << 20) ? 0 : 1;
} catch (const spillring::Error& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
