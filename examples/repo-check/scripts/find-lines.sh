#!/bin/sh
# find-lines.sh PATTERN...: prints FILE:LINE for each line of a tracked text file that matches one of the patterns.
# It never prints the line itself, which may contain a key.
set -eu

count=$#
for pattern; do set -- "$@" -e "$pattern"; done
shift "$count"

matches=$(mktemp)
trap 'rm -f "$matches"' EXIT
# Exit code 1 means only that nothing matched.
git grep --no-color --no-column -I -n -z -E "$@" >"$matches" || [ $? -eq 1 ]
tr '\0' '\t' <"$matches" | cut -f 1,2 | tr '\t' ':'
