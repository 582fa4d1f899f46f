#!/usr/bin/env bash
# Reads what nvcc made of the GPU kernels. Usage: compiled.sh PTX_FOLDER ARCHITECTURE PTXAS
set -euo pipefail
folder=$1 architecture=$2 ptxas=$3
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
for kernel in AdamW BlockSquares; do
  (($(count optimizer $kernel "$inexact") == 0)) || fault "$kernel has contracted or approximate arithmetic"
done
for operation in div.rn.f32 sqrt.rn.f32; do
  (($(count optimizer AdamW $operation) > 0)) || fault "AdamW has no $operation"
done
(($(count activations Swiglu "$inexact") > 0)) || fault "the search misses Swiglu's approximations"

for pair in elementwise:{CopyRows,Rotate,BlendPacks} activations:{Swiglu,Activate} \
  norm:{NormForward,NormBackward} loss:CrossEntropy optimizer:AdamW attention:CopyHeads; do
  (($(count "${pair%:*}" "${pair#*:}" 'ld\.(global\.)?(nc\.)?(v4\.[a-z]32|v2\.[a-z]64)') > 0)) ||
    fault "$pair has no 16-byte loads"
done

for file in activations attention cached_attention elementwise loss norm optimizer tiled_attention; do
  (($(count $file . '\b(atom|red)\.[a-z.]*f(16|32|64)') == 0)) || fault "$file has floating-point atomics"
  report=$("$ptxas" --gpu-name "sm_$architecture" --verbose --output-file /dev/null "$folder/$file.ptx" 2>&1)
  kernels=0
  while read -r registers stack spills name; do
    kernels=$((kernels + 1))
    name=$(c++filt "$name" | grep -oP 'gpu::\(anonymous namespace\)::\K\w+(<\d>)?' | head -n 1)
    echo "$file: $name: $registers registers, $stack bytes of stack, $spills spilled"
    ((stack == 0 && spills == 0)) || fault "$name uses local memory"
  done < <(awk '/Function properties for/ { name = $NF }
                /bytes stack frame/ { stack = $1; spills = $5 }
                /Used [0-9]+ registers/ && name ~ /lockstep3gpu/ { print $5, stack, spills, name }' <<<"$report")
  ((kernels > 0)) || fault "found no kernel in $file"
done
((faults == 0))
