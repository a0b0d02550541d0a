#!/usr/bin/env bash
# bundle.sh BUILD PREFIX FOLDER: gathers the programs, their libraries and UCX's modules into a
# folder that can be copied anywhere. glibc, the NVIDIA driver, CUDA's runtime and cuFFT stay the host's.
set -euo pipefail

build=$1 prefix=$2 folder=$3
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
max_mib=58

rm -rf "$folder"
mkdir -p "$folder"/{bin,lib/ucx,etc/ucx,tests,bench,python/headrace/bin}
cp "$build"/bin/{headrace,headrace_{,c_}tests,example_{,c_}consumer,example_producer,compat_v0_1} "$prefix"/bin/{ucx_perftest,ucx_info} "$folder/bin"
cp -L "$prefix"/lib/ucx/*.so.0 "$folder/lib/ucx"
# The benchmark starts ucx_perftest over TCP, and has no use for this module or its libraries.
rm -f "$folder/lib/ucx/libucx_perftest_mad.so.0"
cp "$prefix/etc/ucx/ucx.conf" "$folder/etc/ucx"
cp -r "$root"/tests/{system,python,compat,conftest.py,pytest.ini} "$folder/tests"
cp "$root"/python/headrace/*.* "$build"/python/headrace/_native*.so "$folder/python/headrace"
ln -s ../../../bin/headrace "$folder/python/headrace/bin"
ln -s ../../lib "$folder/python/headrace/lib"
cp -r "$root"/{examples,include,docs,README.md,LICENSE} "$folder"
# The manual is read as text on such hosts, and the bundle has no room for these.
rm "$folder"/docs/{*.png,bench/*.json}
cp "$root"/bench/*.py "$folder/bench"
find "$folder" -name __pycache__ -prune -exec rm -r {} +

# refuse_calls LIBRARY USER PREFIXES [RESULT]: keeps LIBRARY, and all that only it needs, out of the bundle.
refuse_calls() { "$root/tools/refuse_calls.sh" "$folder/lib/$1" "$prefix/lib/$2" "${@:3}"; }
# HDF5 needs curl only for its S3 driver, which Headrace never selects.
refuse_calls libcurl.so.4 libhdf5.so curl_
# hwloc answers ENOSYS by reading XML with its own parser.
refuse_calls libxml2.so.16 libhwloc.so xml
# ZeroMQ needs these two only for GSSAPI and CURVE, which stream2 does not use.
refuse_calls libgssapi_krb5.so.2 libzmq.so 'gss_|GSS_'
refuse_calls libsodium.so.26 libzmq.so 'crypto_|randombytes|sodium_'
# libtiff has its common codecs built in, but for Deflate. These would add 3.6 MiB.
refuse_calls libjpeg.so.8 libtiff.so jpeg
refuse_calls libwebp.so.7 libtiff.so WebP
refuse_calls libzstd.so.1 libtiff.so ZSTD_
refuse_calls liblzma.so.5 libtiff.so lzma_ 1
refuse_calls libLerc.so.4 libtiff.so lerc_ 1

# Copies what the files need from the environment, and what that needs in turn.
gather() {
  local file library
  for file in "$@"; do
    for library in $(patchelf --print-needed "$file"); do
      if [[ $library == libcuda* || -e $folder/lib/$library || ! -e $prefix/lib/$library ]]; then continue; fi
      cp -L "$prefix/lib/$library" "$folder/lib"
      gather "$folder/lib/$library"
    done
  done
}
cp -P "$build"/lib/libheadrace{,_client}.so* "$build"/lib/{libcommon_mode,libnvtx_log,libslow_sum,libcompat_v0_1_plugin}.so "$folder/lib"
# DAQIRI itself stays the host's.
if [[ -e $build/lib/libheadrace_daqiri.so ]]; then cp "$build/lib/libheadrace_daqiri.so" "$folder/lib"; fi
gather "$folder"/bin/* "$folder/lib/libheadrace.so" "$folder"/lib/ucx/*

relocate() {
  local path=$1
  shift
  chmod u+w "$@"
  strip --strip-unneeded "$@"
  # RPATH rather than RUNPATH, so that another UCX in LD_LIBRARY_PATH is not mixed in.
  patchelf --force-rpath --set-rpath "\$ORIGIN$path" "$@"
}
relocate /../lib "$folder"/bin/*
relocate /../../lib "$folder"/python/headrace/_native*.so
mapfile -t libraries < <(find "$folder/lib" -maxdepth 1 -type f)
relocate "" "${libraries[@]}"
relocate "/..:\$ORIGIN" "$folder"/lib/ucx/*
# Python may have loaded the host's own of these already, in versions that ours cannot work with. It must
# not get our stand-ins for its own use either.
renamings=()
for file in "$folder"/lib/lib{crypto,curl,deflate,gssapi_krb5,hdf5,jpeg,Lerc,lzma,sodium,tiff,webp,xml2,zmq,zstd}.so.*; do
  name=${file##*/}
  patchelf --set-soname "headrace-$name" "$file"
  mv "$file" "$folder/lib/headrace-$name"
  renamings+=(--replace-needed "$name" "headrace-$name")
done
for file in "$folder"/{bin/*,lib/*.so*,python/headrace/_native*.so}; do
  patchelf "${renamings[@]}" "$file"
done

# The names by which RDMAV_DRIVERS=mlx5:efa finds these providers.
for provider in "$prefix"/lib/libibverbs/lib{mlx5,efa}-rdmav*.so; do
  name=${provider##*/}
  ln -s "${name%-*}.so.1" "$folder/lib/$name"
done

# unpack_on_first_use COMPRESSOR SUFFIX PROGRAM [FILE...]: compresses a program and files that only it
# loads, and puts a script in its place. That is for large things which only tests and benchmarks use.
unpack_on_first_use() {
  local compressor=$1 suffix=$2 program=$3
  local files=("libexec/$program" "${@:4}")
  mkdir -p "$folder/libexec"
  mv "$folder/bin/$program" "$folder/libexec"
  (cd "$folder" && "$compressor" -9 "${files[@]}")
  cat >"$folder/bin/$program" <<END
#!/bin/sh
set -e
folder=\$(dirname "\$(readlink -f "\$0")")/..
for name in ${files[*]}; do
  file=\$folder/\$name
  if [ -e "\$file" ]; then continue; fi
  $compressor -dc "\$file$suffix" >"\$file.\$\$"
  chmod +x "\$file.\$\$"
  mv "\$file.\$\$" "\$file"
done
exec "\$folder/libexec/$program" "\$@"
END
  chmod +x "$folder/bin/$program"
}
mapfile -t googletest < <(cd "$folder" && printf '%s\n' lib/libg{test,mock}.so.*)
unpack_on_first_use xz .xz headrace_tests "${googletest[@]}"
# The benchmark also runs in containers, whose base images have no xz.
unpack_on_first_use gzip .gz ucx_perftest lib/ucx/libucx_perftest_cuda.so.0 lib/libgomp.so.1

mib=$(du -sm --apparent-size "$folder" | cut -f 1)
echo "$folder: $mib MiB"
if ((mib > max_mib)); then
  echo "the bundle may have $max_mib MiB at most" >&2
  exit 1
fi
