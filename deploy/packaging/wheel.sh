# shellcheck shell=bash
# Makes the self-contained wheel. deploy/package.sh sources this file.

# usage: describe_library NAME [LINK_FLAGS]
describe_library() {
  printf 'Name: %s\nDescription: %s\nVersion: 0\nCflags: -I%s\nLibs: %s\n' \
    "$1" "$1" "$supplement/include" "${2:-}" >"$supplement/$1.pc"
}

# conda-forge has no protozero, no headers for libsystemd, and no .pc files for two others.
supplement_toolchain() {
  mkdir -p "$supplement/include"
  ln -sfn -t "$supplement/include" /usr/include/{protozero,systemd}
  describe_library cpp-httplib
  describe_library tomlplusplus
  describe_library libsystemd "-L$toolchain/lib -l:libsystemd.so.0"
  # pkgconf 1.8 takes minutes to walk the graph of Abseil's parts. The linker drops the unused ones.
  local abseil
  abseil=$(find "$toolchain/lib" -maxdepth 1 -name 'libabsl_*.so' -printf ' -l:%f\n' | sort | tr -d '\n')
  describe_library grpc++ "-L$toolchain/lib -lgrpc++ -lgrpc -lgpr$abseil"
}

build_plain_wheel() {
  local options=(
    "-DCMAKE_C_COMPILER=$compilers-gcc" "-DCMAKE_CXX_COMPILER=$compilers-g++"
    -DCMAKE_CXX_COMPILER_LAUNCHER=ccache "-DCMAKE_CXX_FLAGS_RELEASE=-O2 -DNDEBUG"
    "-DCMAKE_PREFIX_PATH=$toolchain" "-DPROTOZERO_INCLUDE_DIR=$supplement/include"
    -DCMAKE_FIND_USE_CMAKE_SYSTEM_PATH=OFF -DPKG_CONFIG_USE_CMAKE_PREFIX_PATH=OFF
    "-DTRACERD_CUDA_HOME=$cache/cuda/nvidia/cu13"
    # conda-forge's libraries need its libstdc++, which is newer than this compiler's.
    "-DCMAKE_EXE_LINKER_FLAGS=-L$toolchain/lib -Wl,-rpath-link,$toolchain/lib -Wl,--as-needed"
  )
  # pip's own copy of CUDA's headers is in a new folder each time, which would defeat ccache.
  PKG_CONFIG_LIBDIR=$supplement:$toolchain/lib/pkgconfig CCACHE_BASEDIR=$root \
    "$packaging_venv/bin/pip" wheel --no-deps --verbose --wheel-dir "$work/wheel/plain" \
    -Cbuild.tool-args=-k0 -Cbuild-dir="$work/cmake" -Csearch.site-packages=false "${options[@]/#/-Ccmake.args=}" "$root" >&2
}

supplement=$work/supplement
rm -rf "$work/wheel" "$dist"/tracerd-*.whl
supplement_toolchain
build_plain_wheel

"$packaging_venv/bin/wheel" unpack --dest "$work/wheel" "$work"/wheel/plain/*.whl >/dev/null
unpacked=$work/wheel/tracerd-$version
cp -r "$work/common/." "$unpacked/tracerd-$version.data/data"
python "$packaging/bundle_libraries.py" "$toolchain" "$unpacked/tracerd-$version.data/data" \
  "$unpacked/tracerd-$version.dist-info/licenses"
"$packaging_venv/bin/wheel" pack --dest-dir "$work/wheel" "$unpacked" >/dev/null

platform=manylinux_${glibc_floor/./_}_$(uname -m)
"$packaging_venv/bin/python" "$packaging/audit_wheel.py" "$work"/wheel/*.whl "$platform"
"$packaging_venv/bin/wheel" tags --remove --platform-tag "$platform" "$work"/wheel/*.whl >/dev/null
mv "$work"/wheel/*.whl "$dist"
du -h --apparent-size "$dist"/tracerd-*.whl
