#!/usr/bin/env bash
# refuse_calls.sh LIBRARY USER PREFIXES [RESULT]: makes LIBRARY a stand-in for a library that USER
# links. Each function that USER calls by a name with one of those prefixes sets errno to ENOSYS, and
# returns RESULT. That is 0 by default, so give another where 0 means success.
set -euo pipefail

library=$1 user=$2 prefixes=$3 result=${4:-0}

symbols=$(nm --dynamic --undefined-only --format=just-symbols "$user" | grep -E "^_*($prefixes)")
version=$(sed -n '1s/.*@//p' <<<"$symbols")
cut -d @ -f 1 <<<"$symbols" | sed "s/.*/long &(void) { errno = ENOSYS; return $result; }/" |
  gcc -x c - -include errno.h -shared -fPIC "-Wl,-soname,${library##*/}" -o "$library" \
    -Xlinker --version-script -Xlinker <(echo "$version { global: *; };")
