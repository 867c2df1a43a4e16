#!/bin/sh
# Installs the system packages that are missing, if it may. Otherwise it names them in a line to paste.
# g++ builds Quark's kernels, ns-render needs ffmpeg, and the libraries are Open3D's and OpenCV's.
set -eu
packages="g++ ffmpeg libgl1 libegl1 libx11-6 libudev1 libidn2-0 libusb-1.0-0"
[ "${1:-}" != test ] || packages="$packages chromium npm"
"${PYTHON:-python3}" -c 'import ensurepip' 2>/dev/null || packages="$packages python3-venv"
"${PYTHON:-python3}" -c 'import os, sysconfig; os.stat(sysconfig.get_path("include") + "/Python.h")' 2>/dev/null ||
    packages="$packages python3-dev"

if ! command -v apt-get >/dev/null; then
    echo "Make sure that this system has its equivalents of: $packages"
    exit 0
fi

missing=
for package in $packages; do
    command -v "$package" >/dev/null || dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' ||
        missing="$missing $package"
done
[ -n "$missing" ] || exit 0

if [ "$(id -u)" = 0 ]; then
    as_root=
elif sudo -n true 2>/dev/null; then
    as_root=sudo
else
    echo "System packages are missing. Run this, then try again:" >&2
    echo "  sudo apt-get update && sudo apt-get install -y$missing" >&2
    exit 1
fi
$as_root apt-get update
$as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends $missing
