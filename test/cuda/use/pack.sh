#!/bin/bash
# Makes a folder that runs the GPU's tests on another machine.
#
#   pack.sh FOLDER PROGRAM...
#
# It gets the programs, run.sh, and their shared libraries but for two: the driver, and glibc, which
# must be the one that the driver there was built for.
set -eu -o pipefail
export LC_ALL=C
folder=${1:?usage: pack.sh FOLDER PROGRAM...}
shift
left_out='^(libcuda|lib(c|m|dl|rt|pthread)|ld-linux.*)\.so'

if [[ -e $folder && ! -f $folder/bin/probe ]]; then
    echo "pack.sh: $folder is there already, and is not a bundle" >&2
    exit 1
fi
draft=$(mktemp -d "$folder.XXXXXX")
trap 'rm -rf "$draft"' EXIT
mkdir "$draft/bin" "$draft/lib"
cp "$@" "$draft/bin"
"${STRIP:-strip}" --strip-debug "$draft"/bin/*
install "$(dirname "$0")/run.sh" "$draft/run"

ldd "$@" | sed -n 's/^\t\([^ ]*\) => \(.*\)/\1 \2/p' | sed 's/ (0x[0-9a-f]*)$//' | sort -u |
    while read -r name path; do
        [[ $name =~ $left_out ]] || cp -L "$path" "$draft/lib/$name"
    done

# Under whatever name, the simulated driver would make a run pass with no GPU.
for file in "$draft"/{bin,lib}/*; do
    if [[ $(nm -D --defined-only "$file") == *' cuInit'* ]]; then
        echo "pack.sh: ${file##*/} holds a CUDA driver" >&2
        exit 1
    fi
done

glibc=$(nm -D "$draft"/{bin,lib}/* | sed -n 's/.*@GLIBC_\([0-9.]*\)$/\1/p' | sort -V | tail -n 1)
chmod 755 "$draft"
rm -rf "$folder"
mv "$draft" "$folder"
echo "$folder: $(du -sm "$folder" | cut -f 1) MiB, for $(uname -m) with glibc $glibc or later"
