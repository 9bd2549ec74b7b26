// Runs the iterations of a loop on several threads, the caller's among them.
#pragma once

#include <algorithm>
#include <atomic>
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

  // The same for tasks that read neighbouring memory, and do not fail. Each thread has one run of them, so that its
  // prefetches serve itself. After that it helps with what is left of the others.
  template <typename Task>
  void for_each_in_runs(int64_t count, const Task& task) {
    Run runs[kMostRuns];
    const int64_t workers = std::min<int64_t>(count, threads());
    const int64_t used = std::min(workers, kMostRuns);
    for (int64_t i = 0; i < used; ++i) {
      runs[i].next.store(count * i / used, std::memory_order_relaxed);
      runs[i].end = count * (i + 1) / used;
    }
    for_each(workers, [&](int64_t own) {
      for (int64_t turn = own; turn < own + used; ++turn) {
        Run& left = runs[turn % used];
        if (left.next >= left.end) continue;
        for (int64_t i = left.next++; i < left.end; i = left.next++) task(i);
      }
    });
  }

 private:
  static constexpr int64_t kMostRuns = 64;

  struct alignas(64) Run {  // A cache line each.
    std::atomic<int64_t> next;
    int64_t end;
  };

  [[nodiscard]] int threads() const;

  using Function = void (*)(const void*, int64_t);
  struct Job;
  struct Crew;

  void run(int64_t count, const void* closure, Function function);

  std::unique_ptr<Crew> crew_;
};

}  // namespace tw
