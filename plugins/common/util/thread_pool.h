// Runs the iterations of a loop on several threads, the caller's among them.
#pragma once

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

 private:
  using Function = void (*)(const void*, int64_t);
  struct Job;
  struct Crew;

  void run(int64_t count, const void* closure, Function function);

  std::unique_ptr<Crew> crew_;
};

}  // namespace tw
