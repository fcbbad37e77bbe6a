#!/bin/sh
# large-files.sh KIB: prints each file in the index that is larger than KIB, largest first.
set -eu

files=$(git -c core.quotePath=false ls-files --stage)
tab=$(printf '\t')
printf '%s\n' "$files" |
    sed -n "s/^100[0-7]* \([0-9a-f]*\) [0-3]$tab/\1 /p" |
    git cat-file --batch-check='%(objectsize) %(rest)' |
    sort -rn |
    while read -r bytes path; do
        [ "$bytes" -gt $(($1 * 1024)) ] || break
        printf '%s (%s KiB)\n' "$path" $((bytes / 1024))
    done
