#!/bin/bash
# Runs the tests of mounts.c as root, or as the root of a user namespace, if either may mount.
set -u

enter=(unshare --mount)
((EUID == 0)) || enter+=(--map-root-user)
if "${enter[@]}" mount -t tmpfs tmpfs /dev/shm 2>/dev/null; then
    exec "${enter[@]}" "${top_builddir:?}/test/diag/recorder/mounts"
fi
echo "1..0 # SKIP a private /dev/shm needs a mount namespace"
