// The instructions of model/kernels/gpu/warp.hpp. Each thread of a block is a fiber that runs the
// kernel's own code. One warp at a time runs as far as it can, and a copy lands only when its
// thread waits for it, so a missing barrier or wait gives NaN.
#include <boost/context/fiber.hpp>
#include <boost/context/pooled_fixedsize_stack.hpp>

#include <array>
#include <bitset>
#include <vector>

#include "model/kernels/gpu/warp.hpp"
#include "tests/gpu/simulated/simulation.hpp"

namespace lockstep::gpu {
namespace {

constexpr int lanes = 32;
using boost::context::fiber;

/// What a thread waits in, with the others of its warp.
enum class Instruction {
  exchange,
  load,
  load_transposed,
  multiply_bf16,
  multiply_fp16,
  barrier,
  end
};

struct Copy {
  void* to;
  const void* from;  ///< Null for zeros.
  int bytes;
};

struct Thread {
  int number = 0;
  fiber own, scheduler;
  std::vector<Copy> copies;

  Instruction instruction = Instruction::end;
  float value = 0;
  int partner = 0;
  const std::uint16_t* row = nullptr;
  Fragment fragment{};
  std::array<std::uint32_t, 2> b{};
  Cells* sums = nullptr;
};

struct Block {
  int number = 0;
  std::vector<unsigned char> shared;
  Thread* running = nullptr;
};
// Kernels run on the simulated GPU's one thread.
Block block;

void must(bool holds, const char* otherwise) {
  if (!holds) simulated::require(false, otherwise);
}

bool is_shared(const void* address, int bytes) {
  const auto* first = static_cast<const unsigned char*>(address);
  return first >= block.shared.data() &&
         first + bytes <= block.shared.data() + block.shared.size() &&
         (first - block.shared.data()) % bytes == 0;
}

void wait_in(Instruction instruction) {
  Thread& thread = *block.running;
  thread.instruction = instruction;
  thread.scheduler = std::move(thread.scheduler).resume();
}

void exchange_values(Thread* warp) {
  std::array<float, lanes> values{};
  for (int lane = 0; lane < lanes; ++lane) values[lane] = warp[lane].value;
  for (int lane = 0; lane < lanes; ++lane) warp[lane].value = values[lane ^ warp[lane].partner];
}

void load_matrices(Thread* warp, bool transposes) {
  for (int first = 0; first < lanes; first += 8) {
    const Thread* rows = warp + first;
    std::bitset<8> banks;
    for (int row = 0; row < 8; ++row)
      banks.set(reinterpret_cast<std::uintptr_t>(rows[row].row) / 16 % 8);
    if (!banks.all()) ++simulated::counts.bank_conflicts;
    for (int lane = 0; lane < lanes; ++lane) {
      const auto element = [&](int half) -> std::uint32_t {
        const int along = lane % 4 * 2 + half;
        return transposes ? rows[along].row[lane / 4] : rows[lane / 4].row[along];
      };
      warp[lane].fragment[first / 8] = element(0) | element(1) << 16;
    }
  }
}

template <float (*widen)(std::uint16_t)>
void multiply(Thread* warp) {
  ++simulated::counts.tensor_core_products;
  std::array<std::array<float, 16>, 16> a;  // By term and row.
  std::array<std::array<float, 8>, 16> b;   // By term and column.
  for (int lane = 0; lane < lanes; ++lane) {
    for (int half = 0; half < 2; ++half) {
      const auto of = [&](std::uint32_t pair) {
        return widen(static_cast<std::uint16_t>(pair >> 16 * half));
      };
      const int term = lane % 4 * 2 + half;
      for (int i = 0; i < 4; ++i) {
        a[term + i / 2 * 8][lane / 4 + i % 2 * 8] = of(warp[lane].fragment[i]);
      }
      for (int i = 0; i < 2; ++i) b[term + i * 8][lane / 4] = of(warp[lane].b[i]);
    }
  }
  std::array<std::array<float, 16>, 8> product{};  // By column and row.
  for (int column = 0; column < 8; ++column) {
    for (int term = 0; term < 16; ++term) {
      for (int row = 0; row < 16; ++row) product[column][row] += a[term][row] * b[term][column];
    }
  }
  for (int lane = 0; lane < lanes; ++lane) {
    for (int cell = 0; cell < 4; ++cell) {
      (*warp[lane].sums)[cell] += product[lane % 4 * 2 + cell % 2][lane / 4 + cell / 2 * 8];
    }
  }
}

/// Up to the block's next barrier, or the kernel's end.
Instruction run_warp(Thread* warp) {
  while (true) {
    for (int lane = lanes - 1; lane >= 0; --lane) {
      block.running = &warp[lane];
      warp[lane].own = std::move(warp[lane].own).resume();
      must(warp[lane].instruction == warp[lanes - 1].instruction, "the lanes of a warp diverge");
    }
    switch (warp->instruction) {
      case Instruction::exchange: exchange_values(warp); break;
      case Instruction::load: load_matrices(warp, false); break;
      case Instruction::load_transposed: load_matrices(warp, true); break;
      case Instruction::multiply_bf16: multiply<from_bf16>(warp); break;
      case Instruction::multiply_fp16: multiply<from_fp16>(warp); break;
      default: return warp->instruction;
    }
  }
}

void run_block(std::vector<Thread>& threads) {
  const auto warps = static_cast<int>(threads.size()) / lanes;
  const auto run_turn = [&](int turn) {
    const int first = (block.number % 2 == 0 ? turn : warps - 1 - turn) * lanes;
    return run_warp(&threads[first]);
  };
  for (Instruction reached = Instruction::barrier; reached != Instruction::end;) {
    reached = run_turn(0);
    for (int turn = 1; turn < warps; ++turn) {
      must(run_turn(turn) == reached, "a barrier is not reached by the whole block");
    }
  }
}

}  // namespace

int thread_number() { return block.running->number; }
int block_number() { return block.number; }
void sync_block() { wait_in(Instruction::barrier); }

float exchange(float value, int bits) {
  block.running->value = value;
  block.running->partner = bits;
  wait_in(Instruction::exchange);
  return block.running->value;
}

void start_copy(void* shared, const void* global, int bytes, bool exists) {
  must(is_shared(shared, bytes) && is_aligned(global, bytes), "a copy is misplaced");
  must(!exists || simulated::is_device_memory(global, bytes), "a copy reads no device memory");
  // From now on it may land at any time.
  memset(shared, 0xff, bytes);
  block.running->copies.push_back({shared, exists ? global : nullptr, bytes});
}

void finish_copies() {
  for (const Copy& copy : block.running->copies) {
    copy.from == nullptr ? memset(copy.to, 0, copy.bytes) : memcpy(copy.to, copy.from, copy.bytes);
  }
  block.running->copies.clear();
}

void copy_chunk(std::uint16_t* to, const std::uint16_t* from) {
  must(is_shared(from, 16) && is_aligned(to, 16) && simulated::is_device_memory(to, 16),
       "a chunk is misplaced");
  memcpy(to, from, 16);
}

Fragment load_fragment(const void* shared_row, bool transposes) {
  must(is_shared(shared_row, 16), "a row of a matrix is misplaced");
  block.running->row = static_cast<const std::uint16_t*>(shared_row);
  wait_in(transposes ? Instruction::load_transposed : Instruction::load);
  return block.running->fragment;
}

void multiply_add(DType dtype, const Fragment& a, std::uint32_t upper_b, std::uint32_t lower_b,
                  Cells& sums) {
  block.running->fragment = a;
  block.running->b = {upper_b, lower_b};
  block.running->sums = &sums;
  wait_in(dtype == DType::bf16 ? Instruction::multiply_bf16 : Instruction::multiply_fp16);
}

void run_blocks(Index count, int threads, int shared_bytes,
                const std::function<void(unsigned char*)>& kernel) {
  // An odd number of cache lines, or the tops of all stacks would share one set of the cache.
  static boost::context::pooled_fixedsize_stack stacks((std::size_t{128} << 10) + 1344);
  std::vector<Thread> all(threads);
  for (block.number = static_cast<int>(count) - 1; block.number >= 0; --block.number) {
    block.shared.assign(shared_bytes, 0xff);
    for (int number = 0; number < threads; ++number) {
      Thread& thread = all[number];
      thread.number = number;
      thread.own = fiber(std::allocator_arg, stacks, [&thread, &kernel](fiber&& scheduler) {
        thread.scheduler = std::move(scheduler);
        kernel(block.shared.data());
        must(thread.copies.empty(), "a thread ends before its copies");
        thread.instruction = Instruction::end;
        return std::move(thread.scheduler);
      });
    }
    run_block(all);
  }
}

}  // namespace lockstep::gpu
