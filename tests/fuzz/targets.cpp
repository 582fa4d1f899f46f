// libFuzzer's entry. The variable FUZZ_TARGET names the target.
#include "tests/fuzz/fuzz.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* bytes, std::size_t size) {
  using namespace lockstep;
  static const fuzz::Target target = [] {
    const char* name = std::getenv("FUZZ_TARGET");
    fuzz::require(name != nullptr && fuzz::targets().contains(name), "FUZZ_TARGET names a target");
    return fuzz::targets().at(name);
  }();
  try {
    target({reinterpret_cast<const char*>(bytes), size});
  } catch (const InputError&) {
    return 0;
  }
  return 0;
}
