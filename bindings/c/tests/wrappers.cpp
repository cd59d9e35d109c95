// The C++ header: ownership, exceptions and callbacks.

#include <spillring.hpp>

#include <cassert>
#include <cstdio>
#include <cstring>
#include <future>
#include <optional>
#include <string>

namespace {

constexpr std::size_t kMiB = 1 << 20;

spillring::Runtime new_runtime() {
  auto options = spillring::defaults<spillring_runtime_options>();
  options.memory_limit_bytes = 8 * kMiB;
  return spillring::Runtime(options);
}

template <typename Call>
spillring_status status_of(Call call) {
  try {
    call();
    return SPILLRING_STATUS_OK;
  } catch (const spillring::Error& error) {
    assert(*error.what() != '\0');
    return error.status();
  }
}

void a_pin_ends_with_its_owner() {
  const auto runtime = new_runtime();
  const auto pools = runtime.admit({spillring::share("blocks", kMiB)});
  auto writing = pools[0].allocate(5);
  std::memcpy(writing.data(), "hello", 5);
  const auto block = std::move(writing).into_block();
  assert(!writing && runtime.reclaim(8 * kMiB) > 0);
  {
    spillring::Pin moved;
    moved = block.pin();
    assert(moved.size() == 5 && std::memcmp(moved.data(), "hello", 5) == 0);
    assert(status_of([&] { block.pin(SPILLRING_WRITE); }) == SPILLRING_STATUS_PINNED);
  }
  assert(status_of([&] { block.pin(SPILLRING_WRITE); }) == SPILLRING_STATUS_OK);
  {
    spillring::Reservation reservation(pools[0]);
    reservation.resize(kMiB);
    assert(runtime.stats().reserved_bytes == kMiB);
  }
  assert(runtime.stats().reserved_bytes == 0);
}

void a_visitor_may_throw() {
  const auto runtime = new_runtime();
  spillring::Rows rows(runtime.admit({spillring::share("rows", kMiB)})[0]);
  const auto ids = rows.append({{"pear", 4}, {"quince", 6}});
  std::vector<std::string> found(2);
  rows.visit({ids[1], ids[0]}, [&](std::size_t i, std::string_view row) { found[i] = row; });
  assert(found[0] == "quince" && found[1] == "pear");
  try {
    rows.visit(ids, [](std::size_t, std::string_view row) { throw std::string(row); });
    assert(false);
  } catch (const std::string& thrown) {
    assert(thrown == "pear");
  }
}

void a_stream_reads_back() {
  const auto runtime = new_runtime();
  spillring::Stream stream(runtime.admit({spillring::share("spill", 0)})[0]);
  stream.write("abc", 3);
  char buffer[8];
  assert(spillring::Reader(stream).read(buffer, sizeof buffer) == 3);
  assert(std::memcmp(buffer, "abc", 3) == 0);
}

void a_completion_reports_a_cancel_and_a_result() {
  const auto runtime = new_runtime();
  const auto share = spillring::share("large", 5 * kMiB);
  auto running = runtime.admit({share});
  for (const bool cancels : {true, false}) {
    const auto ended = std::make_shared<std::promise<spillring_status>>();
    auto status = ended->get_future();
    const spillring::Completion completion([ended](const spillring::Error* error) {
      ended->set_value(error ? error->status() : SPILLRING_STATUS_OK);
    });
    spillring::Pool pool;
    const bool pending = spillring::check(
        spillring_runtime_admit(runtime.get(), &share, 1, pool.out(), completion.get()));
    assert(pending);
    cancels ? completion.cancel() : running.clear();
    assert(status.get() == (cancels ? SPILLRING_STATUS_CANCELLED : SPILLRING_STATUS_OK));
    assert(static_cast<bool>(pool) != cancels);
  }
}

void a_pin_keeps_its_region_alive() {
  const auto runtime = new_runtime();
  const auto pools = runtime.admit({spillring::share("paged", 4 * kMiB)});
  std::optional<spillring::Pager> pager;
  if (status_of([&] { pager.emplace(pools[0]); }) == SPILLRING_STATUS_CONFIG) {
    std::printf("skipped: %s\n", spillring_last_error());
    return;
  }
  spillring::Pin pin;
  {
    const spillring::Region region(pager.value(), 16 * kMiB);
    std::memset(region.data(), 7, 16 * kMiB);
    pin = region.pin(kMiB, 10);
  }
  pager.reset();
  assert(pin.size() == 10 && pin.data()[9] == std::byte{7});
}

}  // namespace

int main() {
  a_pin_ends_with_its_owner();
  a_visitor_may_throw();
  a_stream_reads_back();
  a_completion_reports_a_cancel_and_a_result();
  a_pin_keeps_its_region_alive();
  std::puts("ok");
}
