# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2154 # lib.sh sets the rest.
#
# What the tests of srptctl share. A test sources this after lib.sh.

store=/etc/rtslib-fb-target
saved=$store/saveconfig.json
conf=/etc/modprobe.d/zz-srptctl.conf

# Removes, at the clean-up, all the files that srptctl writes.
start_tools() {
	local path paths=("$saved" "$conf" "$store"/{unserved,retired-luns} /etc/srptctl)

	for path in "${paths[@]}"; do
		[[ ! -e $path ]] || fail "$path exists"
	done
	defer rm -rf "${paths[@]}" /run/srptctl
	export TARGETCLI_HOME=$tmp/targetcli
}

# expect_one_line REGEX COMMAND...
expect_one_line() {
	expect_failure "${@:2}"
	expect_match "$output" "^srptctl: [^"$'\n'"]*$1[^"$'\n'"]*\$"
}

expect_nothing_wrong() {
	expect_equal "$(srptctl doctor || :)" 'Nothing is wrong.' "the diagnosis"
}

# All that an admin has made below the fabric.
describe_targets() {
	local files=("$srpt"/*/*/{enable,rtpi,attrib,lun/*/alua_*,acls/*/lun_*/write_protect})

	find "$srpt" -name '*statistics' -prune -o ! -type f -printf '%p %l\n' | sort
	((${#files[@]} == 0)) || grep -r '' "${files[@]}"
}

# Prints a line for each LUN of each ACL: the ACL, the number, the file, and 1 if it is read-only.
list_mappings() {
	local mapped path

	for mapped in "$srpt"/*/*/acls/*/lun_*; do
		path=${mapped%/*}
		echo "${path##*/} ${mapped##*_} $(cat "$mapped"/*/*/udev_path) $(<"$mapped/write_protect")"
	done | sort
}

# As far as LIO is concerned.
reboot_target() {
	logout_all
	targetctl clear
	srptctl restore
}

# Removes what srpt-host has made, at the clean-up.
start_host() {
	[[ ! -e /etc/srpt-host ]] || fail "/etc/srpt-host exists"
	defer bash -c 'rm -rf /etc/srpt-host /usr/local/sbin/srpt-host /etc/systemd/system/{,*.wants/}srpt-host@*'
	need_modules sg
}
