#include <doctest/doctest.h>

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <future>
#include <vector>

#include "common/util/thread_pool.h"

namespace {

bool runs_each_once(tw::ThreadPool& pool, int count) {
  std::vector<std::atomic<int>> runs(count);
  pool.for_each(count, [&](int64_t i) { ++runs[i]; });
  std::vector<std::atomic<int>> in_runs(count);
  pool.for_each_in_runs(count, [&](int64_t i) { ++in_runs[i]; });
  const auto is_one = [](const std::atomic<int>& n) { return n == 1; };
  return std::ranges::all_of(runs, is_one) && std::ranges::all_of(in_runs, is_one);
}

TEST_SUITE("threads") {
  TEST_CASE("every iteration runs once, also when callers compete") {
    tw::ThreadPool pool(4);
    const auto caller = [&] {
      int faults = 0;
      for (int round = 0; round < 2000; ++round) faults += runs_each_once(pool, round % 50) ? 0 : 1;
      return faults;
    };
    std::future<int> other = std::async(std::launch::async, caller);
    CHECK(caller() == 0);
    CHECK(other.get() == 0);
  }

  TEST_CASE("tasks run in the default floating-point mode, and the caller keeps its own") {
    std::fesetround(FE_UPWARD);
    tw::ThreadPool pool(4);
    std::atomic<int> others = 0;
    pool.for_each(1000, [&](int64_t /*i*/) { others += std::fegetround() == FE_TONEAREST ? 0 : 1; });
    CHECK(others == 0);
    CHECK(std::fegetround() == FE_UPWARD);
    std::fesetround(FE_TONEAREST);
  }

  TEST_CASE("the first failure is the one reported, and the pool goes on") {
    tw::ThreadPool pool(4);
    const auto fail_from_37 = [](int64_t i) {
      if (i >= 37) throw std::runtime_error(std::to_string(i));
    };
    for (int round = 0; round < 100; ++round) CHECK_THROWS_WITH(pool.for_each(500, fail_from_37), "37");
    CHECK(runs_each_once(pool, 500));
  }
}

}  // namespace
