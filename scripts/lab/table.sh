# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Reads tests/table.

# shellcheck source=scripts/lab/checks.sh
. "$(dirname "${BASH_SOURCE[0]}")/checks.sh"

tiers='test|long|debug|adapters|arm64|machines|failover'

# Prints each row on one line, with single spaces and a "--".
table() {
	sed 's/#.*//' "$top/tests/table" | sed ':a; /\\$/ { N; s/\\\n//; ba }' |
		awk 'NF { $1 = $1; print $0 (/ -- / ? "" : " --") }'
}

# script_of TEST
script_of() {
	case $1 in
	lint) echo scripts/lint ;;
	bench) echo tests/bench/check.sh ;;
	cargo-host) echo scripts/lab/test-host ;;
	*) [[ -x $top/tests/packaging/$1.sh ]] && echo "tests/packaging/$1.sh" || echo "tests/selftests/$1.sh" ;;
	esac
}

# is_selftest TEST[:CASE,...]
is_selftest() {
	[[ $(script_of "${1%%:*}") == tests/selftests/* ]]
}

# expand TEST[:CASE,...]
# Prints TEST:CASE for each case that this names.
expand() {
	local name=${1%%:*} script prefix=check all case

	script=$top/$(script_of "$name")
	[[ $script != */selftests/"$name".sh ]] || prefix='test'
	[[ -x $script ]] || die "tests/table: no test is called '$name'"
	all=$(cases_of $prefix "$script")
	for case in $([[ $1 == *:* ]] && tr , ' ' <<<"${1#*:}" || echo "$all"); do
		[[ " ${all//$'\n'/ } " == *" $case "* ]] || die "tests/table: $name has no case '$case'"
		echo "$name:$case"
	done
}

# Fails if the table names what does not exist, or leaves out a test or a case that does.
check_table() {
	local tier flavour row entry places script listed='' existing='' missing

	while read -r tier flavour row; do
		[[ $tier =~ ^($tiers)$ ]] || die "tests/table: no tier is called '$tier'"
		[[ $flavour =~ ^(stock|debug|arm64)$ ]] || die "tests/table: no kernel is called '$flavour'"
		places=''
		for entry in ${row%% --*}; do
			listed+=$(expand "$entry")$'\n'
			if is_selftest "$entry"; then places+=guest; else places+=host; fi
		done
		[[ $places != *guest* || $places != *host* ]] ||
			die "tests/table: '${row%% --*}' mixes selftests with tests of the host"
	done < <(table)
	for script in "$top"/tests/{selftests,packaging}/*.sh; do
		[[ $script != */lib.sh && $script != *-slow.sh ]] || continue
		existing+=$(expand "$(basename "$script" .sh)")$'\n'
	done
	missing=$(printf %s "$existing" | grep -vxF "$listed") || return 0
	die "tests/table: no row has ${missing//$'\n'/ }"
}

# long_cases KERNEL TEST
long_cases() {
	table | grep "^long $1 " | grep -oP " $2:\\K\\S+" | tr , '\n'
}

# rows_of TIER-REGEX
# Prints "KERNEL TEST[:CASE,...]... -- OPTIONS" for each row of these tiers.
rows_of() {
	local tier flavour row entry long

	long=$(table | sed -n '/^long /p')
	while read -r tier flavour row; do
		[[ $tier =~ ^($1)$ ]] || continue
		printf %s "$flavour"
		for entry in ${row%% --*}; do
			if [[ $tier == test ]] && grep -q "^long $flavour\\b.* $entry:" <<<"$long"; then
				entry+=:$(expand "$entry" | cut -d : -f 2 | grep -vxFf <(long_cases "$flavour" "$entry") |
					paste -sd ,)
			fi
			printf ' %s' "$entry"
		done
		echo " --${row#* --}"
	done < <(table)
}
