#!/usr/bin/env bash
# In a report from a host with no GPU, no check that needs one may pass or run out of time, and each
# failure must give that cause. Usage: failed-for-no-gpu.sh REPORT
set -euo pipefail

awk '/^=====/ { exit }
     awaited != "" && !/no NVIDIA driver|no GPU is visible/ { print awaited " gives no cause"; bad = 1 }
     { awaited = "" }
     $1 == "FAILED" { awaited = $2; ++failed }
     /out of time/ || ($1 == "passed" && $2 != "host") { print "unexpected: " $0; bad = 1 }
     END { exit bad || failed < 9 }' "$1"
