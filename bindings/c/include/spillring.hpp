// spillring for C++17: the handles of spillring.h as move-only owners, and failures as exceptions.
//
// The methods block. For a call that does not, pass a Completion to the C function, with get() for
// each handle and out() for each output:
//
//   bool pending = spillring::check(
//       spillring_block_pin(block.get(), SPILLRING_READ, pin.out(), completion.get()));

#ifndef SPILLRING_HPP
#define SPILLRING_HPP

#include <spillring.h>

#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string_view>
#include <utility>
#include <vector>

namespace spillring {

class Error : public std::runtime_error {
 public:
  Error(spillring_status status, const char* message)
      : std::runtime_error(message), status_(status) {}

  spillring_status status() const noexcept { return status_; }

 private:
  spillring_status status_;
};

// Throws if a call failed, and returns whether it is pending.
inline bool check(spillring_status status) {
  if (status != SPILLRING_STATUS_OK && status != SPILLRING_STATUS_PENDING) {
    throw Error(status, spillring_last_error());
  }
  return status == SPILLRING_STATUS_PENDING;
}

// Owns one handle of the C interface, or none.
template <typename T, void (*Free)(T*)>
class Handle {
 public:
  Handle() = default;
  Handle(Handle&& other) noexcept : handle_(other.release()) {}
  Handle& operator=(Handle&& other) noexcept {
    Free(std::exchange(handle_, other.release()));
    return *this;
  }
  ~Handle() { reset(); }

  explicit operator bool() const noexcept { return handle_ != nullptr; }
  T* get() const noexcept { return handle_; }
  T* release() noexcept { return std::exchange(handle_, nullptr); }
  void reset() noexcept { Free(release()); }

  // Empties this, and returns it as a C function's output. Do not move it while that is pending.
  T** out() noexcept {
    reset();
    return &handle_;
  }

 private:
  T* handle_ = nullptr;
};

// Runs a function when a pending call ends. It must outlive the start of that function.
class Completion : public Handle<spillring_completion, spillring_completion_free> {
 public:
  // The argument is null on success. The function must not block or throw.
  using Callback = std::function<void(const Error*)>;

  explicit Completion(Callback callback)
      : callback_(std::make_unique<Shared>(std::make_shared<Callback>(std::move(callback)))) {
    check(spillring_completion_new(&call_back, callback_.get(), out()));
  }

  void cancel() const noexcept { spillring_completion_cancel(get()); }

 private:
  using Shared = std::shared_ptr<Callback>;

  static void call_back(void* context, spillring_status status, const char* message) noexcept {
    // The function may wake a thread that destroys this Completion, so keep a reference to it.
    const Shared callback = *static_cast<Shared*>(context);
    const Error error(status, message);
    (*callback)(status == SPILLRING_STATUS_OK ? nullptr : &error);
  }

  std::unique_ptr<Shared> callback_;
};

class Block;

// Keeps bytes in memory until it is destroyed.
class Pin : public Handle<spillring_pin, spillring_pin_free> {
 public:
  std::byte* data() const noexcept { return static_cast<std::byte*>(spillring_pin_data(get())); }
  std::size_t size() const noexcept { return spillring_pin_size(get()); }

  // Ends a write pin, so that its block may be written to disk.
  Block into_block() &&;
};

class Block : public Handle<spillring_block, spillring_block_free> {
 public:
  Pin pin(spillring_access access = SPILLRING_READ) const {
    Pin pin;
    check(spillring_block_pin(get(), access, pin.out(), nullptr));
    return pin;
  }

  void prefetch() const noexcept { spillring_block_prefetch(get()); }
  void hint(spillring_need need) const { check(spillring_block_hint(get(), need)); }
};

inline Block Pin::into_block() && {
  Block block;
  check(spillring_pin_into_block(release(), block.out()));
  return block;
}

class Pool : public Handle<spillring_pool, spillring_pool_free> {
 public:
  Pin allocate(std::size_t bytes) const {
    Pin pin;
    check(spillring_pool_allocate(get(), bytes, pin.out(), nullptr));
    return pin;
  }

  std::size_t share_bytes() const noexcept { return spillring_pool_share_bytes(get()); }
  void cancel() const noexcept { spillring_pool_cancel(get()); }
};

// A struct of options with its size set, and every other field at its default.
template <typename Options>
Options defaults() noexcept {
  Options options{};
  options.struct_size = sizeof(Options);
  return options;
}

inline spillring_share share(const char* name, std::size_t minimum_bytes) noexcept {
  auto share = defaults<spillring_share>();
  share.name = name;
  share.minimum_bytes = minimum_bytes;
  return share;
}

class Runtime : public Handle<spillring_runtime, spillring_runtime_free> {
 public:
  explicit Runtime(const spillring_runtime_options& options) {
    check(spillring_runtime_new(&options, out()));
  }

  std::vector<Pool> admit(const std::vector<spillring_share>& shares) const {
    std::vector<Pool> pools(shares.size());
    std::vector<spillring_pool*> handles(shares.size());
    check(spillring_runtime_admit(get(), shares.data(), shares.size(), handles.data(), nullptr));
    for (std::size_t i = 0; i < pools.size(); ++i) *pools[i].out() = handles[i];
    return pools;
  }

  std::size_t reclaim(std::size_t bytes) const {
    std::size_t freed_bytes = 0;
    check(spillring_runtime_reclaim(get(), bytes, &freed_bytes, nullptr));
    return freed_bytes;
  }

  spillring_stats stats() const {
    auto stats = defaults<spillring_stats>();
    check(spillring_runtime_stats(get(), &stats));
    return stats;
  }
};

class Reservation : public Handle<spillring_reservation, spillring_reservation_free> {
 public:
  explicit Reservation(const Pool& pool) { check(spillring_reservation_new(pool.get(), out())); }

  void resize(std::size_t bytes) { check(spillring_reservation_resize(get(), bytes, nullptr)); }
};

class Rows : public Handle<spillring_rows, spillring_rows_free> {
 public:
  explicit Rows(const Pool& pool, const spillring_container_options* options = nullptr) {
    check(spillring_rows_new(pool.get(), options, out()));
  }

  std::vector<std::uint64_t> append(const std::vector<spillring_bytes>& rows) {
    std::vector<std::uint64_t> ids(rows.size());
    check(spillring_rows_append(get(), rows.data(), rows.size(), ids.data(), nullptr));
    return ids;
  }

  // Calls visitor(position in ids, row) for each id, in the order of appending. It may throw.
  template <typename Visitor>
  void visit(const std::vector<std::uint64_t>& ids, Visitor&& visitor) const {
    struct Visit {
      Visitor& visitor;
      std::exception_ptr thrown;
    } visit{visitor, nullptr};
    const auto each = [](void* context, std::size_t position, spillring_bytes row) noexcept {
      auto& visit = *static_cast<Visit*>(context);
      try {
        visit.visitor(position, std::string_view(static_cast<const char*>(row.data), row.size));
        return 0;
      } catch (...) {
        visit.thrown = std::current_exception();
        return 1;
      }
    };
    const auto status = spillring_rows_visit(get(), ids.data(), ids.size(), each, &visit, nullptr);
    if (visit.thrown) std::rethrow_exception(visit.thrown);
    check(status);
  }
};

class Stream : public Handle<spillring_stream, spillring_stream_free> {
 public:
  explicit Stream(const Pool& pool, const spillring_container_options* options = nullptr) {
    check(spillring_stream_new(pool.get(), options, out()));
  }

  void write(const void* data, std::size_t size) {
    std::size_t written_bytes = 0;
    check(spillring_stream_write(get(), data, size, &written_bytes, nullptr));
  }
};

class Reader : public Handle<spillring_reader, spillring_reader_free> {
 public:
  explicit Reader(const Stream& stream) { check(spillring_reader_new(stream.get(), out())); }

  // Returns the number of bytes read, which is less than size only at the end.
  std::size_t read(void* buffer, std::size_t size) {
    std::size_t read_bytes = 0;
    check(spillring_reader_read(get(), buffer, size, &read_bytes, nullptr));
    return read_bytes;
  }
};

class Pager : public Handle<spillring_pager, spillring_pager_free> {
 public:
  explicit Pager(const Pool& pool, const spillring_pager_options* options = nullptr) {
    check(spillring_pager_new(pool.get(), options, out()));
  }
};

namespace detail {
inline void free_region(spillring_region* region) { spillring_region_free(region, nullptr); }
}  // namespace detail

class Region : public Handle<spillring_region, detail::free_region> {
 public:
  Region(const Pager& pager, std::size_t bytes) {
    check(spillring_region_new(pager.get(), bytes, out()));
  }

  std::byte* data() const noexcept { return static_cast<std::byte*>(spillring_region_data(get())); }

  Pin pin(std::size_t offset, std::size_t size, spillring_access access = SPILLRING_READ) const {
    Pin pin;
    check(spillring_region_pin(get(), offset, size, access, pin.out(), nullptr));
    return pin;
  }
};

}  // namespace spillring

#endif  // SPILLRING_HPP
