#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Usage: debian.sh RELEASE
#
# Runs in the clean root of deb-slow.sh. Leaves the files of each package in a tar file.
set -euxo pipefail

modules=/usr/lib/modules/$1

# pack NAME
pack() {
	[[ $(modinfo -k "${modules##*/}" -n ib_srpt_rs) == */updates/dkms/* ]]
	{
		dpkg-query -L ib-srpt-rs-dkms | grep -E '^/usr/(lib|libexec|sbin|share/srptctl)/'
		find "$modules/updates"
	} | tar -cf "/$1.tar" --no-recursion -T -
}

apt-get update
apt-get install -y /debs/old/*.deb
pack old
apt-get install -y /debs/new/*.deb
pack new

# A build that fails must not fail the kernel's installation.
apt-get install -y /debs/other/*.deb 2>&1 | tee /other.log
grep -E 'install linux-source-[0-9.]+=[0-9]' /other.log
grep 'where the C driver will serve' /other.log
[[ -z $(dpkg --audit) ]]

apt-get purge -y ib-srpt-rs-dkms
[[ -z $(find /etc /usr /var/lib/dkms -iname '*srpt?rs*' -o -name 'srptctl*') ]]
if modprobe -S "$1" --showconfig | grep -E 'ib_srpt_rs|^install ib_srpt'; then
	exit 1
fi
