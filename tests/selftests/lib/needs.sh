# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2154 # lib.sh joins the parts, which share their variables.
#
# Prerequisites. A case is skipped when the machine lacks one, and fails when one does not work.

# skip REASON...
# Ends the case. From "setup", ends the test.
skip() {
	# A file, because a status may not get out of a pipeline or a condition.
	[[ -e $tmp/skip ]] || put "$tmp/skip" "$*"
	exit "$KSFT_SKIP"
}

# Bash calls this, in a subshell, in place of a program that it cannot find.
command_not_found_handle() {
	skip "the program $1 is missing"
}

# need_programs PROGRAM...
# For those that run in the background, or through another program.
need_programs() {
	local program

	for program; do
		type -P "$program" >/dev/null || command_not_found_handle "$program"
	done
}

# need_installed MODULE...
# Loads nothing. A module that is built in counts.
need_installed() {
	local module

	modprobe --dry-run --quiet --all "$@" && return
	for module; do
		modprobe --dry-run --quiet "$module" || skip "the module $module is missing"
	done
}

# load_module MODULE [PARAMETER...]
load_module() {
	modprobe "$@" && return
	need_installed "$1"
	return 1
}

# need_modules MODULE...
# Loads those that are not loaded.
need_modules() {
	local module missing=()

	for module; do
		[[ -d /sys/module/$module ]] || missing+=("$module")
	done
	((${#missing[@]})) || return 0
	modprobe --all "${missing[@]}" && return
	need_installed "${missing[@]}"
	return 1
}
