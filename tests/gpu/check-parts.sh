#!/usr/bin/env bash
# Both parts of jobs/gpu-check.sh, with a CPU build, tiny models and stand-ins for the rest.
# Usage: check-parts.sh BUILD
set -Eeuo pipefail
build=$(realpath "$1") root=$(cd "$(dirname "$0")/../.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'echo "Line $LINENO failed"; cat "$work"/*.txt' ERR
cd "$work"

mkdir -p build/{bin,tests/gpu,jobs/gpu-check} path shapes/{0.5b,1.5b,7b} benchmark/{gemma3,mixture,deltanet}
ln -s "$build/bin/lockstep" build/bin/
ln -s "$build"/jobs/gpu-check/{integer_sums,kernel_profile} build/jobs/gpu-check/
for name in build/{tests/gpu/gpu_tests,jobs/gpu-check/attention_rates} path/{nvidia-smi,compute-sanitizer}; do
  ln -s "$(type -P true)" "$name"
done
for shape in shapes/* benchmark/*; do cp "$root/tests/fixtures/aligned/config.json" "$shape"; done
check() {
  PATH=$work/path:$PATH OMP_NUM_THREADS=1 "$root/jobs/gpu-check.sh" --build build "$@" \
    -- --shapes shapes --rows 4 --micro-batch 2 --length 48 >/dev/null
}
passed() { awk '$1 == "passed" { print $2 }' "$1" | xargs; }

# With every turn at its limit, a part still ends in time.
awk '$1 == "turn" { for (part = 1; part <= 2; ++part) if ($2 ~ part) sum[part] += $3 }
     END { exit !(sum[1] > 0 && sum[1] <= 530 && sum[2] <= 530) }' "$root/jobs/gpu-check.sh"

# PyTorch's gradients at real widths would take minutes.
check --part 1 --only '^[^g]'
[[ $(passed gpu-report-1.txt) == "host self-test benchmark-0.5b "*" benchmark-profile benchmark-attention benchmark-1.5b benchmark-recipes benchmark-7b" ]]
for size in 0.5B 1.5B 7B; do grep -qE "^ +$size tokens/s.*: [0-9,.]+ measured \(H100 target" gpu-report-1.txt; done
(($(grep -cE '^ +.*tokens/s of .*: [0-9,.]+ measured$' gpu-report-1.txt) == 7))
# Two micro-batches go through two blocks.
grep -qE '^ +[0-9.]+ +[0-9.]+% +4 +[0-9.e+-]+ +[0-9.e+-]+ +attention_backward$' gpu-report-1.txt
grep -qE ' matmul 96x[0-9]+x32 NT to ' gpu-report-1.txt

# PyTorch's compiler and the wider model would take minutes.
check --part 2 --only 'benchmark-(offload|short|long|integer)|nccl|check|kernels'
[[ $(passed gpu-report-2.txt) == 'benchmark-offload benchmark-short-rows benchmark-long-row benchmark-integer-sums nccl-on-one-gpu '*check\ *check ]]
grep -qE 'unequal rows with --micro-batch-tokens=96: [0-9,.]+ measured' gpu-report-2.txt
grep -qE 'row of 384 tokens, in four chunks: [0-9,.]+ measured' gpu-report-2.txt

# A host that holds only some of the largest model's layers.
sed -i 's/"num_hidden_layers": 2/"num_hidden_layers": 8/' shapes/7b/config.json
rm build/bin/lockstep
cat >build/bin/lockstep <<END
#!/bin/bash
[[ \$1 != plan || -e $work/asked ]] || { touch $work/asked; set -- "\$@" --host-memory=1M; }
exec "$build/bin/lockstep" "\$@"
END
chmod +x build/bin/lockstep
check --only 7b
grep -qE '6 of 8 layers that fit: [0-9,.]+ measured$' gpu-report.txt
grep -qE '^ +7B tokens/s, offloaded: [0-9,]+ modelled' gpu-report.txt

for options in '--part 3' '--seconds 0' '--only nothing' '--part 2 --only cudnn'; do
  # shellcheck disable=SC2086
  check $options 2>/dev/null && false
  (($? == 2))
done
