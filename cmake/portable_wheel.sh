#!/usr/bin/env bash
# Builds a manylinux_2_28 wheel into dist/, for the version of Python that is given. `./dev wheel` runs it.
# Each step is kept in build-wheel/, so a second call does only what is left.
set -euo pipefail
cd "$(dirname "$(realpath "$0")")/.."

readonly root="$PWD/build-wheel" machine="$(uname -m)"
readonly toolchain="$root/toolchain" prefix="$root/usr" licenses="$root/licenses" python="$root/python-$1"
readonly header_packages=(libcli11-dev libprotozero-dev libxxhash-dev nlohmann-json3-dev)

# Runs the command unless it has already succeeded with the same words.
once() {
  local record="$root/done/$(md5sum <<<"$*" | cut -c 1-32)"
  [[ ! -e "$record" ]] || return 0
  "$@"
  touch "$record"
}

environment() { micromamba create --yes --quiet --override-channels --channel conda-forge --prefix "$@"; }

# The lists of source packages are kept apart from the system's own.
apt_sources() {
  apt-get -qq -o Dir::Etc::SourceList="$root/sources/sources.list" -o Dir::Etc::SourceParts=/dev/null \
    -o Dir::State::Lists="$root/sources/lists" -o Dir::Cache="$root/sources" -o APT::Sandbox::User="$(id -un)" "$@"
}

list_sources() {
  # shellcheck disable=SC2016
  apt-get indextargets --no-release-info --format 'deb-src $(REPO_URI) $(RELEASE) $(COMPONENT)' 'Created-By: Packages' |
    grep "/$(. /etc/os-release && echo "$ID")" | sort -u >"$root/sources/sources.list"
  apt_sources update
}

# Debian leaves out RE2's generated tables.
add_tables() {
  [[ ! -d re2 ]] || PATH="/usr/bin:$PATH" make --silent REBUILD_TABLES=1 re2/{perl_groups,unicode_casefold,unicode_groups}.cc
}

# Compiles the source of a Debian package as a static library. Debian's own build needs a newer glibc, and conda-forge's
# would be another version than the tests run with, and need a newer libstdc++.
static_library() {
  local folder="$root/sources/$1"
  rm -rf "$folder"
  mkdir "$folder"
  (cd "$folder" && apt_sources source "$1" && cd ./*/ && add_tables) >/dev/null
  cmake -S "$folder"/*/ -B "$folder/.build" -DBUILD_SHARED_LIBS=OFF -DCMAKE_POSITION_INDEPENDENT_CODE=ON \
    -DCMAKE_BUILD_TYPE=Release -DCMAKE_INSTALL_PREFIX="$prefix" -DCMAKE_INSTALL_LIBDIR=lib "${@:2}" \
    --log-level=ERROR --no-warn-unused-cli -Wno-dev >/dev/null
  cmake --build "$folder/.build" --target install >/dev/null
  cp "/usr/share/doc/$1/copyright" "$licenses/${1%-dev}.txt"
}

mkdir -p "$root/done" "$root/sources/lists/partial" "$licenses"
once environment "$toolchain" "gxx_impl_linux-${machine#x86_}=12" "sysroot_linux-${machine#x86_}=2.28" zlib
once environment "$python" "python=$1" pip
# shellcheck disable=SC2046
once "$python/bin/pip" install --quiet --root-user-action=ignore $(grep -v '^#' requirements/wheel.txt)

# Nothing of the system's may be found, since it was built for the system's glibc.
export CC="$toolchain/bin/$machine-conda-linux-gnu-gcc" CXX="$toolchain/bin/$machine-conda-linux-gnu-g++"
export CFLAGS="-ffunction-sections -fdata-sections" CXXFLAGS="-ffunction-sections -fdata-sections" LDFLAGS=""
export CMAKE_GENERATOR=Ninja CMAKE_PREFIX_PATH="$prefix:$toolchain" PKG_CONFIG_LIBDIR="$prefix/lib/pkgconfig"
# This compiler would write its own folder into each library's search path.
sed -i 's/%{!static:-rpath [^}]*}//' "$("$CC" -print-file-name=specs)"

once list_sources
once static_library libfmt-dev -DFMT_DOC=OFF -DFMT_TEST=OFF
once static_library libhwy-dev -DBUILD_TESTING=OFF -DHWY_ENABLE_{CONTRIB,EXAMPLES,TESTS}=OFF
cp -a "$root"/sources/libhwy-dev/*/hwy/contrib "$prefix/include/hwy" # Only its headers are used.
once static_library libre2-dev -DRE2_BUILD_TESTING=OFF
once static_library libutf8proc-dev
once static_library libzip-dev -DBUILD_{DOC,EXAMPLES,REGRESS,TOOLS}=OFF -DENABLE_{BZIP2,GNUTLS,LZMA,MBEDTLS,OPENSSL,ZSTD}=OFF
dpkg --listfiles "${header_packages[@]}" | grep -E '^/usr/(include|share/cmake)/' | cut -c 2- |
  tar --create --directory=/ --no-recursion --files-from=- | tar --extract --directory="$root"
for package in "${header_packages[@]}"; do cp "/usr/share/doc/$package/copyright" "$licenses/${package%-dev}.txt"; done
cp "$python"/lib/python"$1"/site-packages/nanobind-*.dist-info/licenses/LICENSE "$licenses/nanobind.txt"
cp "$toolchain/share/licenses/libstdc++/RUNTIME.LIBRARY.EXCEPTION" "$licenses/libstdc++.txt"

# Each file has a hidden libstdc++ of its own, so it neither needs nor loads the system's. They must share libgcc_s,
# through which an exception passes from one to another.
export LDFLAGS="-static-libstdc++ -Wl,--exclude-libs,ALL,--gc-sections,--as-needed"
rm -rf "$root/untagged"
"$python/bin/pip" wheel --verbose --no-deps --no-build-isolation --wheel-dir "$root/untagged" . \
  -C build-dir="$root/build" -C build.tool-args=-k0 -C cmake.define.FRACTILE_LICENSES="$licenses" \
  -C cmake.define.CMAKE_CXX_STANDARD_LIBRARIES="$toolchain/lib/libz.so"
PATH="$python/bin:$PATH" auditwheel repair --plat "manylinux_2_28_$machine" --only-plat \
  --zip-compression-level 9 --wheel-dir dist "$root"/untagged/*.whl
