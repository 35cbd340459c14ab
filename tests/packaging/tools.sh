#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# What srptctl does without a target, and the files that come with it.

# shellcheck source=tests/packaging/lib.sh
. "$(dirname "$0")/lib.sh"

srptctl=$top/scripts/srptctl/srptctl
export PYTHONDONTWRITEBYTECODE=1

# names DIGITS TYPED...
names() {
	local typed

	for typed in "${@:2}"; do
		expect 0 "^ib\\.$1\$" in_root "$srptctl" acl "$typed"
	done
}

check_hosts_as_typed() {
	names '0{20}ffffc0000207' 192.0.2.7 $' 192.0.2.7\r' 192.000.002.007 192.0.2.7/32 '[::FFFF:192.0.2.7]' \
		0000:0000:0000:0000:0000:ffff:c000:0207 ib.00000000000000000000ffffc0000207
	names 'f{12}04c00002000000000018' 192.0.2.0/24 '192.0.2.0 / 24' 192.000.002.000/255.255.255.0
	names 'f{12}0620010db80000000040' 2001:DB8::/64 '[2001:db8::]/64'
	names 'fe80{13}0002c90300001678' 0002:c903:0000:1678 0x0002C90300001678 2:c903:0:1678 \
		00:02:c9:03:00:00:16:78 fe80::2:c903:0:1678 FE80::2:C903:0:1678%ib0 \
		fe80:0000:0000:0000:0002:c903:0000:1678
	names '0{16}0002c90300001678' 0x00000000000000000002C90300001678 ::2:c903:0:1678
	expect 2 'ambiguous: write 192.0.2.7 for the host, or 192.0.2.0/24' in_root "$srptctl" acl 192.0.2.7/24
	expect 2 'no host connects from' in_root "$srptctl" acl 0.0.0.0
	expect 2 'at most 64 bits' in_root "$srptctl" acl 2001:db8::/96
	for typed in 192.0.2 192.0.2.256 192.0.2.0/33 host.example '' 0x1234; do
		expect 2 'is not an IP address' in_root "$srptctl" acl "$typed"
	done
}

check_sizes_as_typed() {
	expect 0 '^(1610612736 ){6}$' in_root --chdir "${srptctl%/*}" python3 -c 'import sys, values
for text in sys.argv[1:]: print(values.size(text), end=" ")' 1.5G 1536m ' 1.5 GiB' 1.5gb 1572864K 1610612736
	for typed in 0 1X 1e9 '1,5G' 9000P ''; do
		expect 2 "argument --size: '$typed' is not" in_root "$srptctl" export a --to ::1 --size "$typed"
	done
}

check_limits_as_typed() {
	expect 0 '^(20000 ){5}209715200 209715200 $' in_root --chdir "${srptctl%/*}" python3 -c 'import sys, values
for text in sys.argv[1:6]: print(values.count(text), end=" ")
for text in sys.argv[6:]: print(values.rate(text), end=" ")' 20000 ' 20K' 20,000 20_000 0.02m 200M '200 MiB/s'
	for typed in 0 -5 1.5 1e3 ten 1,5 ''; do
		expect 2 "argument --iops: '$typed' is not" in_root "$srptctl" limit a "--iops=$typed"
	done
	expect 2 "argument --bandwidth: '200Mbit' is not" in_root "$srptctl" limit a --bandwidth 200Mbit
	expect 2 'unrecognized arguments: --iosp' in_root "$srptctl" limit a --iosp 5
}

check_version() {
	expect 0 "^srptctl $(sed -n 's/^srpt-version := //p' Kbuild)\$" in_root "$srptctl" --version
}

check_alert_rules() {
	local name

	in_root promtool check rules --lint-fatal scripts/packaging/alerts.yml
	in_root promtool test rules tests/packaging/data/alerts-test.yml
	while read -r name; do
		grep -qE "\"(${name#srpt_}|$(sed -E 's/^srpt_lun_(.*)_total/\1/' <<<"$name"))\"" scripts/srptctl/*.py ||
			die "srptctl has no $name"
	done < <(grep -o 'srpt_[a-z_]*' scripts/packaging/alerts.yml)
}

# completes EXPECTED WORD...
completes() {
	# shellcheck disable=SC2016 # That shell expands it.
	expect 0 "^$1\$" in_root bash -c '. scripts/packaging/srptctl.bash
		COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)); _srptctl "$1"; echo "${COMPREPLY[*]}"' - "$srptctl" "${@:2}"
}

check_completion() {
	completes host-setup ho
	completes '--read-only' export a --re
	completes rust switch r
	completes '' export /sr
}

check_host_script() {
	in_root --chdir "${srptctl%/*}" python3 -c 'import host_setup
print(host_setup.script([("1" * 16, "2 id_ext=1,dest=[::1]:1 any")]))' >"$scratch/script"
	in_root shellcheck - <"$scratch/script"
	# Cut short, it does nothing.
	expect 2 'Syntax error' dash -c "$(head -n -6 "$scratch/script")"
}

need_root
run_checks "$@"
