// An expert without rows is not read: here its memory faults.
#include <sys/mman.h>
#include <unistd.h>

#include "support/expert_cases.h"

namespace test {
namespace {

// Imports a stack again, and locks the pages that only its first and last expert have.
class Locked {
 public:
  explicit Locked(Experts& experts)
      : size_(tilewright::info(experts.stack.get()).memory_size),
        pages_(
            static_cast<uint8_t*>(mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))) {
    experts.attrs.memory = pages_;
    experts.attrs.memory_size = size_;
    experts.stack = tilewright::create_stack(context(), experts.attrs);
    const uint64_t page = sysconf(_SC_PAGESIZE);
    const uint64_t each = size_ / experts.count();
    const uint64_t last = (size_ - each + page - 1) / page * page;
    REQUIRE(each >= 2 * page);
    REQUIRE(mprotect(pages_, each / page * page, PROT_NONE) == 0);
    REQUIRE(mprotect(pages_ + last, size_ - last, PROT_NONE) == 0);
  }
  Locked(const Locked&) = delete;
  Locked& operator=(const Locked&) = delete;
  ~Locked() { munmap(pages_, size_); }

 private:
  uint64_t size_;
  uint8_t* pages_;
};

TEST_SUITE("idle_experts") {
  TEST_CASE("neither product reads them") {
    for (const char* kind : {"gptq8", "f16"}) {
      Experts up({.kind = kind, .experts = 3, .outputs = 384, .k = 384, .form = Form::kApart});
      Experts down({.kind = kind, .experts = 3, .outputs = 384, .k = 384});
      const Locked locks[] = {Locked(up), Locked(down)};
      Moe moe(up, down, {});
      moe.set_ids([](int64_t token, int64_t choice) { return choice == 0 ? 1 : token % 2 * 4 - 1; });
      moe.run();
      Grouped grouped(up, {});
      grouped.set_offsets({2, 2, 7, 7});
      grouped.run();
    }
  }
}

}  // namespace
}  // namespace test
