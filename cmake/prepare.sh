#!/bin/sh
# prepare.sh DIR: unpacks the distribution's spdlog and doctest into DIR if they are not installed. It needs no root and
# changes nothing outside DIR. Where it cannot help, CMake downloads them.
set -eu

packages=
for entry in spdlog/logger.h:"libspdlog-dev libfmt-dev" doctest/doctest.h:doctest-dev; do
  header=${entry%%:*}
  [ -e "/usr/include/$header" ] || [ -e "/usr/local/include/$header" ] || [ -e "$1/usr/include/$header" ] ||
    packages="$packages ${entry#*:}"
done
if [ -z "$packages" ] || ! command -v apt-get > /dev/null; then exit 0; fi

echo "Unpacking$packages into $1"
mkdir -p "$1/apt/lists/partial"
cd "$1/apt"
private_apt() { apt-get -qq -o Dir::State::Lists="$PWD/lists" -o Dir::Cache="$PWD" -o APT::Sandbox::User="$(id -un)" "$@"; }
# shellcheck disable=SC2086
if private_apt update && private_apt download $packages; then
  for package in ./*.deb; do dpkg-deb --extract "$package" ..; done
fi
cd ..
rm -rf apt
