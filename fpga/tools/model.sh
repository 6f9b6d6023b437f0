#!/usr/bin/env bash
# Usage: model.sh DIR
# Compiles the RTL with Verilator into DIR/libmodel.a, which the crate in fpga/sim links.
set -euo pipefail

out=$(realpath -m "$1")
cd "$(dirname "$0")/.."
rm -rf "$out"
mkdir -p "$out"

# Without --x-initial unique, state that the design never sets would quietly be zero.
verilate=(verilator --cc -O3 --x-initial unique --output-split 0 --Mdir "$out" -F rtl/files.f)
"${verilate[@]}" --top-module revquic_offload --prefix Vengine
"${verilate[@]}" --top-module cipher_cores --prefix Vcores sim/model/cipher_cores.sv

include=$(verilator --getenv VERILATOR_ROOT)/include
cp sim/model/shim.cpp "$out"
cd "$out"
# Verilator's headers take long to compile, so the files are joined into two. Only one must be fast.
for file in V*.cpp shim.cpp "$include"/verilated{,_threads}.cpp; do
    case $file in
    *__Slow.cpp | Vcores* | */*) unit=cold ;;
    *) unit=hot ;;
    esac
    echo "#include \"$file\"" >>"$unit.cc"
done
compile=("${CXX:-c++}" -std=c++17 -fPIC -c -I"$include" -I"$include/vltstd")
"${compile[@]}" -O0 cold.cc &
cold=$!
"${compile[@]}" -O1 hot.cc
wait $cold
ar rcs libmodel.a hot.o cold.o
