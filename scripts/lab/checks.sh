# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# For host scripts that are a list of checks: each is a check_* function, reported as KTAP.

# shellcheck source=scripts/lab/build.sh
. "$(dirname "${BASH_SOURCE[0]}")/build.sh"

# run_checks [NAME...]
# Runs the named checks, or all in the order of the file. Each has $scratch, an empty directory,
# and fails when one of its commands does. Output is shown only for those that fail.
run_checks() {
	local names=("$@") name number=0 failed=0 status start

	(($#)) || mapfile -t names < <(sed -n 's/^check_\([a-z0-9_]*\)() .*/\1/p' "$0")
	for name in "${names[@]}"; do
		declare -F "check_$name" >/dev/null || die "there is no check called '$name'"
	done
	mkdir -p "$cache"
	work=$(mktemp -d "$cache/job-XXXXXX")
	trap 'rm -rf "$work"' EXIT
	cd "$top" || exit

	printf 'KTAP version 1\n1..%d\n' "${#names[@]}"
	for name in "${names[@]}"; do
		scratch=$work/$name start=$SECONDS
		mkdir "$scratch"
		set +e
		(
			set -e
			"check_$name"
		) &>"$work/log" </dev/null
		status=$?
		set -e
		echo "# $name took $((SECONDS - start)) s"
		if ((status)); then
			failed=1
			sed 's/^/# /' "$work/log"
			printf 'not '
		fi
		echo "ok $((++number)) $name"
	done
	return "$failed"
}

# expect STATUS PATTERN COMMAND...
# Expects COMMAND to end with STATUS, and to print something that matches the regular expression.
# Sets $text to that.
expect() {
	local status=0

	text=$("${@:3}" 2>&1) || status=$?
	[[ $status == "$1" && $text =~ $2 ]] ||
		die "expected status $1 and /$2/ from '${*:3}', but got status $status and:"$'\n'"$text"
}
