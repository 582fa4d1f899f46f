#include "io/checkpoint/manifest.hpp"
#include "tests/fuzz/fuzz.hpp"

namespace lockstep::fuzz {
namespace {

// The input follows the line with the checksum, which would otherwise stop every mutation.
void try_manifest(std::string_view input) {
  take_until(input, "\n");
  write(manifest_name,
        R"({"checksum": ")" + in_hex(checksum_of(input)) + "\",\n" + std::string(input));
  try {
    const Manifest manifest = Manifest::read(folder());
    write(manifest_name, manifest.to_text());
    require(Manifest::read(folder()).digest() == manifest.digest(), "it reads what it wrote");
  } catch (const Damage&) {
    return;
  }
}

const bool has_manifest = add_target("manifest", try_manifest);

}  // namespace
}  // namespace lockstep::fuzz
