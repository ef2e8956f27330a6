#!/bin/sh
# Installs the system packages that are missing for a purpose: build, test or lint.
# It uses apt-get; on other systems it lists what to install.
set -eu

missing=
library() { pkg-config --exists "$1" 2>/dev/null || missing="$missing $2"; }
program() { command -v "$1" >/dev/null || missing="$missing $2"; }
file() { [ -e "$1" ] || missing="$missing $2"; }

program cc build-essential
program pkg-config pkg-config
library libmicrohttpd libmicrohttpd-dev
library jansson libjansson-dev
library libuv libuv1-dev
library libpcre2-8 libpcre2-dev
library libutf8proc libutf8proc-dev
library libcurl libcurl4-openssl-dev
library inih libinih-dev
library nettle nettle-dev
library libxxhash libxxhash-dev
file /usr/include/uthash.h uthash-dev
file /etc/ssl/certs ca-certificates

if [ "$1" != build ]; then
    program g++ g++
    program openssl openssl
    program prlimit util-linux
    program systemd-analyze systemd
    library check check
    python3 -c 'import ensurepip' 2>/dev/null || missing="$missing python3-venv"
fi
if [ "$1" = lint ]; then
    program clang-format clang-format
    program clang-tidy clang-tidy
fi

[ -n "$missing" ] || exit 0
if ! command -v apt-get >/dev/null; then
    echo "Install your system's equivalents of these Debian packages, then try again:$missing" >&2
    exit 1
fi
echo "Installing:$missing"
sudo=
[ "$(id -u)" = 0 ] || sudo=sudo
$sudo apt-get update -qq
# shellcheck disable=SC2086 # one word for each package
$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing
