#!/usr/bin/env bash
# Reads what nvcc made of the GPU kernels. Usage: compiled.sh PTX_FOLDER KERNEL_TABLE
set -euo pipefail
folder=$1 table=$2
faults=0

fault() {
  echo "FAULT: $*"
  faults=$((faults + 1))
}

# Prints the code of the kernels in a file whose names match.
code_of() { awk -v name="$2" '/\.entry /{ inside = $0 ~ name } inside' "$folder/$1.ptx"; }
count() { code_of "$1" "$2" | grep -cE "$3" || true; }

# ptxas may fuse any multiplication and addition that do not name their rounding.
inexact='\b(fma|mad)\.[a-z.]*f(32|64)|\.(approx|full|ftz)\b|\b(add|sub|mul)\.f(32|64)'
for kernel in AdamW BlockSquares RoundLanes AddLanes; do
  (($(count optimizer $kernel .) > 0)) || fault "found no $kernel"
  (($(count optimizer $kernel "$inexact") == 0)) || fault "$kernel has contracted or approximate arithmetic"
done
for operation in div.rn.f32 sqrt.rn.f32; do
  (($(count optimizer AdamW $operation) > 0)) || fault "AdamW has no $operation"
done
(($(count activations Swiglu "$inexact") > 0)) || fault "the search misses Swiglu's approximations"

for pair in elementwise:{CopyRows,Rotate,BlendPacks} activations:{Swiglu,Activate} \
  norm:{NormForward,NormBackward} loss:CrossEntropy optimizer:{AdamW,RoundLanes} terms:AddTerms \
  attention:CopyHeads; do
  (($(count "${pair%:*}" "${pair#*:}" 'ld\.(global\.)?(nc\.)?(v4\.[a-z]32|v2\.[a-z]64)') > 0)) ||
    fault "$pair has no 16-byte loads"
done

for pair in elementwise:{Rotate,BlendPacks} activations:{Swiglu,SwigluBackward} loss:CrossEntropy; do
  (($(count "${pair%:*}" "${pair#*:}" 'st\.global\.v4\.b32') > 0)) || fault "$pair has no 16-byte stores"
done

if ! grep -qE '^\.target sm_7' "$folder/flash_forward.ptx"; then
  for pair in flash_forward:FlashForward flash_backward:Flash{Query,Key}Gradients \
    delta_links:LinkTokens delta_scans:ScanState{s,Gradients} delta_gradients:FinishGradients; do
    for instruction in mma.sync ldmatrix cp.async; do
      (($(count "${pair%:*}" "${pair#*:}" $instruction) > 0)) || fault "$pair has no $instruction"
    done
  done
fi

for path in "$folder"/*.ptx; do
  file=$(basename "$path" .ptx)
  (($(count "$file" . '\b(atom|red)\.[a-z.]*b?f(16|32|64)') == 0)) || fault "$file has floating-point atomics"
  kernels=$(grep -c '\.entry .*lockstep' "$path" || true)
  (($(grep -c "^$file " "$table") == kernels)) || fault "$table lacks some of the $kernels kernels of $file"
done
((faults == 0))
