// Stands in for libFuzzer where a result must repeat: tries each file, and fixed mutations of it.
// Usage: FUZZ_TARGET=NAME fuzzer FILE...
#include <random>

#include "tests/fuzz/fuzz.hpp"

namespace {

void try_input(const std::string& input) {
  // With nothing after the input, AddressSanitizer sees a read past its end.
  const std::vector<std::uint8_t> bytes(input.begin(), input.end());
  LLVMFuzzerTestOneInput(bytes.data(), bytes.size());
}

}  // namespace

int main(int argc, char** argv) try {
  constexpr int mutations = 40;
  lockstep::fuzz::require(argc > 1, "there are files to try");
  for (const std::string& path : std::vector<std::string>(argv + 1, argv + argc)) {
    std::printf("%s\n", path.c_str());
    std::fflush(stdout);
    const std::string seed = lockstep::read_bytes(path);
    try_input(seed);
    std::mt19937 random(seed.size());
    for (int number = 0; number < mutations; ++number) {
      std::string input = seed;
      const std::size_t at = random() % seed.size();
      if (number % 4 == 0) {
        input.resize(at);
      } else {
        input[at] = static_cast<char>(random());
      }
      try_input(input);
    }
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "Expected an input error, found: %s\n", error.what());
  return 1;
}
