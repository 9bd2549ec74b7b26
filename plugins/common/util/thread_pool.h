// Runs the iterations of a loop on several threads, the caller's among them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>

namespace tw {

class ThreadPool {
 public:
  explicit ThreadPool(int threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  // Calls `task(i)` for each i below `count`, and rethrows the failure of the lowest i. A caller who finds the pool
  // busy works alone. Nothing is allocated. Tasks run in the default floating-point mode.
  template <typename Task>
  void for_each(int64_t count, const Task& task) {
    run(count, &task, [](const void* closure, int64_t i) { (*static_cast<const Task*>(closure))(i); });
  }

  // The same for tasks that read neighbouring memory: a thread takes a run of them, so that its prefetches serve
  // itself.
  template <typename Task>
  void for_each_in_runs(int64_t count, const Task& task) {
    const int64_t runs = std::min(count, int64_t{kRunsEach} * threads());
    for_each(runs, [&](int64_t run) {
      for (int64_t i = count * run / runs; i < count * (run + 1) / runs; ++i) task(i);
    });
  }

 private:
  static constexpr int kRunsEach = 8;  // So that threads of uneven speed still end together.

  [[nodiscard]] int threads() const;

  using Function = void (*)(const void*, int64_t);
  struct Job;
  struct Crew;

  void run(int64_t count, const void* closure, Function function);

  std::unique_ptr<Crew> crew_;
};

}  // namespace tw
