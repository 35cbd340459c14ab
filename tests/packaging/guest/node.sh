#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Usage: node.sh prepare|run_block FILE [NAME=VALUE...]|await_pair
#
# A node's half of failover.sh. The initiator has run_block too.
set -euo pipefail

# What the scripts of Debian's packages would do.
prepare() {
	groupadd --system haclient
	useradd --system --gid haclient hacluster
	chown -R hacluster:haclient /var/{lib,log}/pacemaker
	install "$(dirname "$0")/fence_ipmilan" /usr/sbin
	mkdir /root/package
	cp /run/vm/*.deb /root/package
	apt install -y /run/vm/*.deb
}

# The others are in the guest's layers. It has no compiler, and so has a module that the host has built.
apt() {
	[[ $3 != *.deb ]] || dpkg --force-depends --no-triggers --install "$3" &>/dev/null
}

# failover.sh has run the command there.
ssh() {
	cat /run/vm/ssh
}

# shellcheck disable=SC2034 # The page's commands use them.
run_block() {
	local ALPHA=10.0.1.1 BETA=10.0.1.2 DISK=/dev/vdb PORTS=rxe0/1 HOSTS=10.0.0.1 SIZE=160M
	local ALPHA_BMC=alpha BETA_BMC=beta BMC_USER=user BMC_PASSWORD=password "${@:2}"

	[[ ! -d /root/package ]] || cd /root/package
	# shellcheck source=/dev/null
	. "$1"
}

# Until both nodes have the data and the LUNs, and nothing is about to move.
await_pair() {
	until grep -q 'cs:Connected.*UpToDate/UpToDate' /proc/drbd; do sleep 1; done
	until [[ $(crm_resource --locate --resource disk1-clone | wc -l) == 2 ]]; do sleep 2; done
	while cibadmin --query --scope constraints | grep drbd-fence >/dev/null; do sleep 2; done
	crm_resource --wait
}

"$@"
