#include "common/util/thread_pool.h"

#include <unistd.h>

#include <atomic>
#include <cfenv>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

namespace tw {

struct ThreadPool::Job {
  int64_t count;
  const void* closure;
  Function function;
  std::atomic<int64_t> next{0};
  std::mutex failure_mutex;
  std::exception_ptr failure;
  int64_t failed_at = INT64_MAX;

  // In the default floating-point mode, so that a result does not depend on the thread that computed it.
  void work() noexcept {
    std::fenv_t callers_mode;
    std::fegetenv(&callers_mode);
    std::fesetenv(FE_DFL_ENV);
    for (int64_t i = next++; i < count; i = next++) {
      try {
        function(closure, i);
      } catch (...) {
        next = count;
        const std::scoped_lock lock(failure_mutex);
        if (i < failed_at) {
          failed_at = i;
          failure = std::current_exception();
        }
      }
    }
    std::fesetenv(&callers_mode);
  }
};

struct ThreadPool::Crew {
  const pid_t process = getpid();
  std::vector<std::thread> threads;
  std::mutex in_use;
  std::mutex mutex;  // Guards `job` and `stopping`.
  std::condition_variable wake;
  Job* job = nullptr;
  bool stopping = false;
  std::atomic<uint64_t> generation{0};
  std::atomic<int> helping{0};

  // A forked child has none of the threads, and perhaps locked mutexes.
  [[nodiscard]] bool present() const { return process == getpid(); }

  void serve() {
    for (uint64_t seen = 0;;) {
      // A model's layers follow each other faster than a sleeping thread wakes.
      const auto patience = std::chrono::steady_clock::now() + std::chrono::microseconds(200);
      while (generation == seen && std::chrono::steady_clock::now() < patience) std::this_thread::yield();

      std::unique_lock lock(mutex);
      wake.wait(lock, [&] { return generation != seen; });
      if (stopping) return;
      seen = generation;
      Job* const current = job;
      if (current == nullptr) continue;
      ++helping;
      lock.unlock();
      current->work();
      --helping;
    }
  }

  void share(Job& shared) {
    {
      const std::scoped_lock lock(mutex);
      job = &shared;
      ++generation;
    }
    wake.notify_all();
    shared.work();
    {
      const std::scoped_lock lock(mutex);
      job = nullptr;
    }
    while (helping != 0) std::this_thread::yield();
  }
};

ThreadPool::ThreadPool(int threads) : crew_(std::make_unique<Crew>()) {
  crew_->threads.reserve(threads);
  for (int i = 1; i < threads; ++i) {
    try {
      crew_->threads.emplace_back([crew = crew_.get()] { crew->serve(); });
    } catch (const std::system_error&) {
      break;  // Fewer threads give the same results.
    }
  }
}

ThreadPool::~ThreadPool() {
  if (!crew_->present()) {
    [[maybe_unused]] const Crew* abandoned = crew_.release();
    return;
  }
  {
    const std::scoped_lock lock(crew_->mutex);
    crew_->stopping = true;
    ++crew_->generation;
  }
  crew_->wake.notify_all();
  for (std::thread& thread : crew_->threads) thread.join();
}

int ThreadPool::threads() const { return static_cast<int>(crew_->threads.size()) + 1; }

void ThreadPool::run(int64_t count, const void* closure, Function function) {
  Job job{count, closure, function};
  std::unique_lock exclusive(crew_->in_use, std::defer_lock);
  if (count > 1 && !crew_->threads.empty() && crew_->present() && exclusive.try_lock()) {
    crew_->share(job);
  } else {
    job.work();
  }
  if (job.failure) std::rethrow_exception(job.failure);
}

}  // namespace tw
