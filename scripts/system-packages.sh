#!/usr/bin/env bash
# Installs those of the named Debian or Ubuntu packages that are missing.
set -euo pipefail

if ! command -v apt-get >/dev/null; then
  echo "This is not Debian or Ubuntu. Make sure that you have the equivalents of: $*" >&2
  exit 0
fi
missing=()
for package in "$@"; do
  # A package may be there under a newer name, as libglib2.0-0 is on Ubuntu 24.04.
  found=$(dpkg-query --show --showformat='${Status}' "$package" "${package}t64" 2>/dev/null || true)
  [[ $found == *"ok installed"* ]] || missing+=("$package")
done
((${#missing[@]})) || exit 0

root=(env)
((EUID == 0)) || root=(sudo env)
"${root[@]}" apt-get update -qq
"${root[@]}" DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "${missing[@]}"
