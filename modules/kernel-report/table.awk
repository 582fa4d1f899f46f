# Makes the table of report.sh from lines of PTX and of ptxas, whose names have been demangled.

# The kernel itself, or the functor inside Kokkos's launcher, with its template arguments.
function short_name(name,    at, depth, letter) {
  gsub(/\(anonymous namespace\)::/, "", name)
  name = substr(name, index(name, "lockstep::gpu::"))
  gsub(/lockstep::(gpu::)?/, "", name)
  for (at = 1; at <= length(name); ++at) {
    letter = substr(name, at, 1)
    if (depth == 0 && letter ~ /[,(>]/) break
    depth += (letter == "<") - (letter == ">")
  }
  name = substr(name, 1, at - 1)
  gsub(/ /, "", name)
  return name
}

function number_before(words) {
  return match($0, "[0-9]+ " words) ? substr($0, RSTART, RLENGTH) + 0 : 0
}

function least(a, b) { return a < b ? a : b }
function round_up(value, unit) { return int((value + unit - 1) / unit) * unit }

# The share of a multiprocessor's warps that can be resident, by the limits in NVIDIA's guides.
function occupancy(sm, registers, threads, shared,    most_warps, kibibytes, warps, blocks) {
  most_warps = sm == 75 ? 32 : sm ~ /^(8[6-9]|1[12].)$/ ? 48 : 64
  kibibytes = sm == 75 ? 64 : sm < 75 ? 96 : sm ~ /^8[07]$/ ? 164 : sm ~ /^(90|1[01].)$/ ? 228 : 100
  warps = round_up(threads, 32) / 32
  # Each quarter of a multiprocessor has 16,384 registers, which warps take in units of 256.
  blocks = int(least(most_warps, 4 * int(16384 / round_up(32 * registers, 256))) / warps)
  blocks = least(blocks, int(1024 * kibibytes / round_up(shared + 1024, 128)))
  return sprintf("%d%%", 100 * blocks * warps / most_warps + 0.5)
}

BEGIN {
  format = "%-20s %4s %9s %7s %7s %6s %7s %9s  %s\n"
  print "Bytes and registers are the compiler's. Occupancy is modelled; a * marks a bound that assumes"
  print "blocks of 256 threads, or no shared memory beyond the compiler's."
  printf format, "source", "sm", "registers", "threads", "shared", "stack", "spilled", "occupancy", "kernel"
}

$1 == "Source" { source = $2; has_launch_shared = 0 }
/\.extern \.shared / { has_launch_shared = 1 }
/\.entry / { entry = $0; sub(/.*\.entry /, "", entry); sub(/\($/, "", entry) }
/\.(maxntid|reqntid) / { threads_of[entry] = ($2 + 0) * (NF > 2 ? ($3 + 0) * ($4 + 0) : 1) }
/shared bytes at launch/ { launch_shared_of[entry] = $NF + 0 }

/Compiling entry function/ {
  entry = sm = $0
  sub(/^[^']*'/, "", entry)
  sub(/' for 'sm_.*/, "", entry)
  sub(/.*'sm_/, "", sm)
  sm += 0
  stack = spilled = 0
}

/bytes stack frame/ {
  stack += number_before("bytes stack frame")
  spilled += number_before("bytes spill stores")
}

/Used [0-9]+ registers/ && entry ~ /lockstep::gpu::/ {
  ++kernels
  if (number_before("bytes cumulative stack") > stack) stack = number_before("bytes cumulative stack")
  registers = number_before("registers")
  is_known = entry in threads_of && (entry in launch_shared_of || !has_launch_shared)
  threads = entry in threads_of ? threads_of[entry] : 256
  shared = number_before("bytes smem") + (entry in launch_shared_of ? launch_shared_of[entry] : 0)
  printf format, source, sm, registers, threads, shared, stack, spilled,
    occupancy(sm, registers, threads, shared) (is_known ? " " : "*"), short_name(entry)
  if (stack > 0) {
    printf("%s: %s uses %d bytes of local memory on sm_%d, and spills %d\n",
      (stack > allowed ? "error" : "warning"), short_name(entry), stack, sm, spilled) >"/dev/stderr"
  }
  if (stack > worst) worst = stack
}

END {
  if (kernels == 0) {
    print "error: found no kernel of lockstep::gpu in what ptxas printed" >"/dev/stderr"
    exit 1
  }
  if (worst > allowed) {
    printf("A tuned kernel may use %d bytes of local memory. More costs speed, but changes no " \
      "result. To build anyway, set LOCKSTEP_SPILL_BYTES=%d for modules/build.sh, or give it to " \
      "CMake with -D.\n", allowed, worst) >"/dev/stderr"
    exit 1
  }
}
