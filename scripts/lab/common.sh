# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Paths, progress output and the cache, for every script that works on the host.

# Bash ignores "set -e" inside a condition, so never call what fills the cache from one.
set -euo pipefail
shopt -s inherit_errexit

# shellcheck disable=SC2034 # The callers use it.
top=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
cache=${SRPT_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/ib_srpt_rs}

say() {
	echo "==> $*" >&2
}

die() {
	echo "${0##*/}: $*" >&2
	exit 1
}

# Prints the comment at the top of the running script.
usage() {
	sed -En '4,/^([^#]|$)/s/^# ?//p' "$0"
}

usage_error() {
	echo "${0##*/}: $*" >&2
	usage >&2
	exit 2
}

# Prints a short hash of standard input, for use as a cache key.
digest() {
	sha256sum | cut -c1-12
}

# spawn COMMAND...
# Runs COMMAND in the background. Unlike with a plain "&", Ctrl-C stops it.
spawn() {
	(
		trap - INT QUIT
		"$@"
	) &
}

# with_progress TITLE LOG COMMAND...
# Sends COMMAND's output to LOG, shows its last line now and then, and its end on failure.
with_progress() {
	local title=$1 log=$2 start=$SECONDS shown=$SECONDS pid
	shift 2

	say "$title"
	spawn "$@" >"$log" 2>&1
	pid=$!
	while kill -0 "$pid" 2>/dev/null; do
		sleep 0.2
		((SECONDS - shown >= 20)) || continue
		shown=$SECONDS
		echo "    $((SECONDS - start)) s: $(tail -n 1 "$log" | cut -c1-70)" >&2
	done
	wait "$pid" && return
	tail -n 40 "$log" >&2
	die "failed: $title (whole log: $log)"
}

# cached NAME TITLE FUNCTION
# Prints the cache entry NAME, after filling it with "FUNCTION DIRECTORY" if it is not complete.
# FUNCTION must cope with what an interrupted run of it left behind.
cached() {
	local dir=$cache/$1 title=$2 fill=$3

	if [[ ! -e $dir.done ]]; then
		mkdir -p "$dir"
		(
			flock -n 9 || { say "Waiting for another process: $title" && flock 9; }
			[[ -e $dir.done ]] && exit
			with_progress "$title" "$dir.log" "$fill" "$dir"
			touch "$dir.done"
		) 9>"$dir.lock"
	fi
	echo "$dir"
}
